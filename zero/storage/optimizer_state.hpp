#pragma once

#include "zero/storage/state_buffer.hpp"

namespace lockstep::zero {

/// This rank's part of one state tensor. It is read and written in fp32, and kept in any StateType.
/// Ranges start at whole chunks of the norm, as shards do, so no block depends on the layout.
class OptimizerState {
 public:
  /// Zeros, for the elements `range` of a parameter. Other ranges count from the start of that one.
  OptimizerState(const Place& place, Range range, StateType type, const Label& label, Arena arena);

  int64_t count() const { return codes_.count(); }
  /// Where it can be borrowed with the fewest copies.
  Arena arena() const { return codes_.is_in(Arena::compute) ? Arena::compute : Arena::host; }

  /// As StateBuffer's.
  Array borrow(Range range, Arena arena) const;
  Array borrow_blank(Range range, Arena arena) const;
  /// `key` decides the rounding. What borrow() gave is stored exactly.
  void write(int64_t begin, const Array& values, Arena arena, uint64_t key = 0) const;
  /// All of it: itself if it is kept in fp32, and otherwise a copy.
  StateBuffer in_fp32() const;

  /// The smallest floating type that holds its values exactly, and a range in that type.
  DType exact_dtype() const;
  Array borrow_exact(Range range) const;

 private:
  StateBuffer codes_;
  StateBuffer scales_;  // for int8
  int64_t first_;
  Device device_;
  Label label_;
};

const char* name_of(StateType type);
int64_t optimizer_state_bytes(StateType type, int64_t count);

}  // namespace lockstep::zero

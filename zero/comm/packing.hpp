// The small shards of a unit travel side by side in one message.
#pragma once

#include <functional>
#include <span>

#include "runtime/memory/array.hpp"
#include "zero/storage/pieces.hpp"

namespace lockstep::zero {

/// Which of a unit's arrays are packed, given the bytes of each one's largest shard. A large shard
/// travels by itself, since a message then costs less than the copy. So does a lone small one.
std::vector<bool> choose_packed(const std::vector<int64_t>& largest_shards);

/// A buffer with a row for each of some ranks, which holds a run of each of some flat arrays.
class Packing {
 public:
  using RunOf = std::function<Range(int array, int row)>;

  Packing(int arrays, int rows, RunOf run_of);

  /// Gives the rows one length, if that adds little. Says whether it did.
  bool pad();

  int64_t size() const { return starts_.back(); }
  /// Without its padding.
  Range row(int index) const { return {starts_[index], lengths_[index]}; }
  /// Where each array's run lies in the buffer.
  std::vector<Range> runs_in(int index) const;

  void pack(std::span<const Array> arrays, const Array& buffer) const {
    copy(arrays, buffer, true);
  }
  void unpack(const Array& buffer, std::span<const Array> arrays) const {
    copy(arrays, buffer, false);
  }

 private:
  void copy(std::span<const Array> arrays, const Array& buffer, bool packs) const;

  int arrays_;
  RunOf run_of_;
  std::vector<int64_t> lengths_;
  std::vector<int64_t> starts_;  // and the end
};

}  // namespace lockstep::zero

#pragma once

#include "runtime/memory/array.hpp"

namespace lockstep::zero {

/// Copies between a GPU and one pinned array, in the copy lane, which the host does not wait for
/// until it needs the array itself.
class PinnedCopies {
 public:
  explicit PinnedCopies(Array pinned) : pinned_(std::move(pinned)) {}
  ~PinnedCopies();
  PinnedCopies(const PinnedCopies&) = delete;
  PinnedCopies& operator=(const PinnedCopies&) = delete;

  /// Starts after the compute lane's work so far. That lane must wait for the result before the
  /// device's side is used or freed.
  Event start(const Array& from, const Array& to);
  /// Afterwards the host may use the array.
  void finish();

 private:
  Array pinned_;  // held so that it outlives the copies
  bool under_way_ = false;
};

}  // namespace lockstep::zero

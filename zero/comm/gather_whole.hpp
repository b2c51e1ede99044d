#pragma once

#include <functional>

#include "zero/storage/state_buffer.hpp"

namespace lockstep::zero {

/// A new flat array of every rank's shard. `mine` holds the elements from `first` on, this rank's
/// shard among them. All ranks call it together, straight after a collective.
Array gather_whole(const std::function<Range(int rank)>& shard_of, const StateBuffer& mine,
                   int64_t first, Device device);

}  // namespace lockstep::zero

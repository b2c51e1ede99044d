#pragma once

#include <vector>

#include "lockstep/runtime/micro_batch.hpp"

namespace lockstep {

/// Which of a data set's `size` items a training micro-batch holds. Each epoch visits every item
/// once, in an order of its own that needs no table and no state.
std::vector<int64_t> shuffled_indices(const MicroBatch& micro, int64_t size, uint64_t seed = 0);

}  // namespace lockstep

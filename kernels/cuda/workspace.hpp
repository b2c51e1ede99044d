#pragma once

#include "lockstep/runtime/view.hpp"

namespace lockstep::cuda {

/// Contiguous device memory from the rank's allocator. It may be dropped as soon as the work that
/// uses it is queued on the compute lane. The planner does not see it, so keep it small.
View workspace(const Shape& shape, DType dtype);

/// The largest power of two, up to 16, that divides the address. No library needs more, so its
/// choice of algorithm never depends on where the allocator has put a tensor.
int alignment_of(const View& view);

}  // namespace lockstep::cuda

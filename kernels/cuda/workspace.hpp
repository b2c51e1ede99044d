#pragma once

#include "lockstep/runtime/view.hpp"

namespace lockstep::cuda {

/// Contiguous device memory from the rank's allocator. It may be dropped as soon as the work that
/// uses it is queued on the compute lane. The planner does not see it, so keep it small.
View workspace(const Shape& shape, DType dtype);

}  // namespace lockstep::cuda

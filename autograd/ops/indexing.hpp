#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// gather() on behalf of the op `name`, which its errors then name.
Tensor gather_for(const char* name, const Tensor& input, int axis, const Tensor& index);

}  // namespace lockstep

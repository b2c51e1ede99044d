#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// Zeroes each element with probability p and divides the others by 1 - p. No mask is kept: the
/// backward pass draws it again. Gives `x` itself where p is 0 or `training` is false.
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

}  // namespace lockstep

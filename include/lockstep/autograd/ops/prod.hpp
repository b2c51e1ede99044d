// Products of elements. Zeros among them get their exact gradients. Integers give int64.
#pragma once

#include "lockstep/autograd/ops/reduction.hpp"

namespace lockstep {

Tensor prod(const Tensor& x, const Axes& axes = {}, bool keepdim = false);
Tensor cumprod(const Tensor& x, int axis);

}  // namespace lockstep

#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// The gradient of gelu_tanh's input `x` from that of its output, by ops that are differentiable.
Tensor gelu_tanh_gradient(const Tensor& grad, const Tensor& x);

}  // namespace lockstep

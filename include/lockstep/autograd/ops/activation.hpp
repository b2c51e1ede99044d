// Activation functions. `tanh` is in math.hpp.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor elu(const Tensor& x, double alpha = 1);
/// The exact form, by erf.
Tensor gelu(const Tensor& x);
/// The approximation by tanh that GPT-2 uses.
Tensor gelu_tanh(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor sigmoid(const Tensor& x);
/// log(1 + exp(beta x)) / beta, without overflow.
Tensor softplus(const Tensor& x, double beta = 1);

}  // namespace lockstep

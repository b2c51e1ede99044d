#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// silu(gate) × up for equal shapes, in one pass and without keeping silu(gate).
Tensor swiglu(const Tensor& gate, const Tensor& up);
/// The same for gelu_tanh(gate) × up.
Tensor geglu_tanh(const Tensor& gate, const Tensor& up);

}  // namespace lockstep

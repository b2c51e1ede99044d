#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// What a model does to its logits: it scales them, and above 0 a `softcap` then turns each x into
/// softcap × tanh(x / softcap).
struct LogitOptions {
  double scale = 1;
  double softcap = 0;
};

/// The mean cross-entropy of the logits hidden · weightᵀ, as an fp32 scalar, for
/// hidden [..., width], weight [classes, width] and integer targets [...]. It works through chunks
/// of rows, so large logits are never held at once. Where every target is ignored, the loss and the
/// gradients are 0.
///
/// If gradients are needed they are computed at once, so evaluate under NoGrad.
Tensor linear_cross_entropy(const Tensor& hidden, const Tensor& weight, const Tensor& targets,
                            int64_t ignore_index = -100, const LogitOptions& options = {});

}  // namespace lockstep

#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

Tensor softmax(const Tensor& input, int axis);
Tensor log_softmax(const Tensor& input, int axis);

struct GumbelOptions {
  double tau = 1;
  /// Return exactly one-hot values, with the gradient of the soft sample.
  bool hard = false;
  int axis = -1;
};

/// A differentiable sample from the categorical distribution softmax(logits).
Tensor gumbel_softmax(const Tensor& logits, const GumbelOptions& options = {});

}  // namespace lockstep

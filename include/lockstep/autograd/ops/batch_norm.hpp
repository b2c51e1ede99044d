#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

struct BatchNormOpOptions {
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Normalises each channel of [N, C, ...]: in training by the batch's own statistics, which then
/// move the running ones, and otherwise by the running ones. The other tensors are [C], and may be
/// undefined where they are not needed.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {},
                  const BatchNormOpOptions& options = {});

}  // namespace lockstep

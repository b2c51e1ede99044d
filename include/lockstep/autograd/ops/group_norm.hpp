// Norms of each sample of [N, C, ...] by itself. The optional weight and bias are [C].
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// Over each of `groups` runs of channels, with all their positions.
Tensor group_norm(const Tensor& input, int64_t groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// Over the positions of each channel.
Tensor instance_norm(const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {},
                     double eps = 1e-5);

}  // namespace lockstep

// Norms over the last axes of x, which must be `normalized_shape`. That is also the shape of the
// optional weight and bias. The result has the weight's type; statistics are taken in fp32.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// (x - mean) / √(variance + eps) × weight + bias
Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// x / √(mean(x²) + eps) × weight
Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                double eps = 0x1p-23);

}  // namespace lockstep

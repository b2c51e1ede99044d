// 3×3 convolutions by Winograd's F(4×4, 3×3), which needs a quarter of the multiplications. Each
// function returns false, having done nothing, for a layer that it does not suit. That depends on
// the shapes and the geometry alone.
#pragma once

#include "kernels/convolution/convolution.hpp"

namespace lockstep::kernels::cpu {

bool winograd_conv(const Conv& kernel);
bool winograd_input_grad(const ConvInputGrad& kernel);
/// Leaves the sum of the first run of images in `grad_weight`, and the others in `partial_sums`.
bool winograd_weight_grad(const ConvWeightGrad& kernel);

inline float* sums_of_chunk(const ConvWeightGrad& k, int64_t chunk) {
  if (chunk == 0) return k.grad_weight.data<float>();
  return k.partial_sums.data<float>() + (chunk - 1) * k.grad_weight.numel();
}

}  // namespace lockstep::kernels::cpu

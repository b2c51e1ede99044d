#pragma once

#include "lockstep/autograd/ops/size2d.hpp"
#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

struct Conv2dOpOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  int64_t groups = 1;
  /// Lets a 3×3 layer take Winograd's method, which is faster and rounds more coarsely.
  bool winograd = true;
};

/// `input` is [N, C, H, W] or [C, H, W], `weight` is [K, C / groups, R, S] and `bias` is [K]. The
/// result has the weight's type.
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOpOptions& options = {});

/// The gradient of conv2d with respect to its input, as a layer: `weight` is [C, K / groups, R, S].
/// A stride maps several image sizes to one; `output_padding` chooses among them.
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const Conv2dOpOptions& options = {}, Size2d output_padding = 0);

}  // namespace lockstep

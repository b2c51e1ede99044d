#pragma once

#include "lockstep/autograd/ops/convolution.hpp"
#include "lockstep/autograd/ops/padding.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  /// A transposed convolution takes only zeros.
  PaddingMode padding_mode = PaddingMode::zeros;
  /// Lets a 3×3 layer take Winograd's method, which is faster and rounds more coarsely.
  bool winograd = true;
};

/// Weight and bias start uniform within ±1/√(the elements of weight[0]).
class Conv2d : public Module<Conv2d> {
 public:
  Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
         const Conv2dOptions& options = {});

  Tensor forward(const Tensor& x);

  Tensor weight;  // [out_channels, in_channels / groups, height, width]
  Tensor bias;    // [out_channels], or undefined

 private:
  Conv2dOpOptions options_;
  PaddingMode padding_mode_;
};

class ConvTranspose2d : public Module<ConvTranspose2d> {
 public:
  ConvTranspose2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
                  const Conv2dOptions& options = {}, Size2d output_padding = 0);

  Tensor forward(const Tensor& x) {
    return conv_transpose2d(x, weight, bias, options_, output_padding_);
  }

  Tensor weight;  // [in_channels, out_channels / groups, height, width]
  Tensor bias;    // [out_channels], or undefined

 private:
  Conv2dOpOptions options_;
  Size2d output_padding_;
};

}  // namespace lockstep

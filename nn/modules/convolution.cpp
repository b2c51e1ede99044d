#include "lockstep/nn/modules/convolution.hpp"

#include "nn/modules/filters.hpp"

namespace lockstep {
namespace {

Conv2dOpOptions geometry(const Conv2dOptions& options) {
  return {options.stride, options.padding, options.dilation, options.groups, options.winograd};
}

}  // namespace

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
               const Conv2dOptions& options)
    : options_(geometry(options)), padding_mode_(options.padding_mode) {
  const Shape shape =
      filter_shape("Conv2d", out_channels, in_channels, sizes_of(kernel_size), options.groups);
  weight = register_parameter("weight", shape, first_filter_values(shape));
  if (options.bias) bias = register_parameter("bias", {out_channels}, first_filter_values(shape));
}

Tensor Conv2d::forward(const Tensor& x) {
  return convolve_padded(conv2d, x, weight, bias, options_, padding_mode_);
}

ConvTranspose2d::ConvTranspose2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
                                 const Conv2dOptions& options, Size2d output_padding)
    : options_(geometry(options)), output_padding_(output_padding) {
  require_zero_padding("ConvTranspose2d", options.padding_mode);
  const Shape shape = filter_shape("ConvTranspose2d", in_channels, out_channels,
                                   sizes_of(kernel_size), options.groups);
  weight = register_parameter("weight", shape, first_filter_values(shape));
  if (options.bias) bias = register_parameter("bias", {out_channels}, first_filter_values(shape));
}

}  // namespace lockstep

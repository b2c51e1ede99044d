#include "lockstep/nn/modules/convolution_nd.hpp"

#include "lockstep/autograd/ops/convolution_nd.hpp"
#include "nn/modules/filters.hpp"

namespace lockstep {
namespace {

Conv1dOpOptions geometry_of(const Conv1dOptions& options) {
  return {options.stride, options.padding, options.dilation, options.groups};
}

Conv3dOpOptions geometry_of(const Conv3dOptions& options) {
  return {options.stride, options.padding, options.dilation, options.groups, options.winograd};
}

}  // namespace

Conv1d::Conv1d(int64_t in_channels, int64_t out_channels, int64_t kernel_size,
               const Conv1dOptions& options)
    : options_(options) {
  const Shape shape =
      filter_shape("Conv1d", out_channels, in_channels, sizes_of(kernel_size), options.groups);
  weight = register_parameter("weight", shape, first_filter_values(shape));
  if (options.bias) bias = register_parameter("bias", {out_channels}, first_filter_values(shape));
}

Tensor Conv1d::forward(const Tensor& x) {
  return convolve_padded(conv1d, x, weight, bias, geometry_of(options_), options_.padding_mode);
}

ConvTranspose1d::ConvTranspose1d(int64_t in_channels, int64_t out_channels, int64_t kernel_size,
                                 const Conv1dOptions& options, int64_t output_padding)
    : options_(options), output_padding_(output_padding) {
  require_zero_padding("ConvTranspose1d", options.padding_mode);
  const Shape shape = filter_shape("ConvTranspose1d", in_channels, out_channels,
                                   sizes_of(kernel_size), options.groups);
  weight = register_parameter("weight", shape, first_filter_values(shape));
  if (options.bias) bias = register_parameter("bias", {out_channels}, first_filter_values(shape));
}

Tensor ConvTranspose1d::forward(const Tensor& x) {
  return conv_transpose1d(x, weight, bias, geometry_of(options_), output_padding_);
}

Conv3d::Conv3d(int64_t in_channels, int64_t out_channels, Size3d kernel_size,
               const Conv3dOptions& options)
    : options_(options) {
  const Shape shape =
      filter_shape("Conv3d", out_channels, in_channels, sizes_of(kernel_size), options.groups);
  weight = register_parameter("weight", shape, first_filter_values(shape));
  if (options.bias) bias = register_parameter("bias", {out_channels}, first_filter_values(shape));
}

Tensor Conv3d::forward(const Tensor& x) {
  return convolve_padded(conv3d, x, weight, bias, geometry_of(options_), options_.padding_mode);
}

ConvTranspose3d::ConvTranspose3d(int64_t in_channels, int64_t out_channels, Size3d kernel_size,
                                 const Conv3dOptions& options, Size3d output_padding)
    : options_(options), output_padding_(output_padding) {
  require_zero_padding("ConvTranspose3d", options.padding_mode);
  const Shape shape = filter_shape("ConvTranspose3d", in_channels, out_channels,
                                   sizes_of(kernel_size), options.groups);
  weight = register_parameter("weight", shape, first_filter_values(shape));
  if (options.bias) bias = register_parameter("bias", {out_channels}, first_filter_values(shape));
}

Tensor ConvTranspose3d::forward(const Tensor& x) {
  return conv_transpose3d(x, weight, bias, geometry_of(options_), output_padding_);
}

}  // namespace lockstep

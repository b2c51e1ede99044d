#include "lockstep/nn/modules/convolution.hpp"

#include <utility>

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
  const Shape shape = filter_shape("Conv2d", out_channels, in_channels,
                                   {kernel_size.height, kernel_size.width}, options.groups);
  weight = register_parameter("weight", shape, first_filter_values(shape));
  if (options.bias) bias = register_parameter("bias", {out_channels}, first_filter_values(shape));
}

Tensor Conv2d::forward(const Tensor& x) {
  if (padding_mode_ == PaddingMode::zeros) return conv2d(x, weight, bias, options_);
  Conv2dOpOptions unpadded = options_;
  const auto [rows, columns] = std::exchange(unpadded.padding, 0);
  return conv2d(pad(x, {columns, columns, rows, rows}, padding_mode_), weight, bias, unpadded);
}

ConvTranspose2d::ConvTranspose2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
                                 const Conv2dOptions& options, Size2d output_padding)
    : options_(geometry(options)), output_padding_(output_padding) {
  require_zero_padding("ConvTranspose2d", options.padding_mode);
  const Shape shape = filter_shape("ConvTranspose2d", in_channels, out_channels,
                                   {kernel_size.height, kernel_size.width}, options.groups);
  weight = register_parameter("weight", shape, first_filter_values(shape));
  if (options.bias) bias = register_parameter("bias", {out_channels}, first_filter_values(shape));
}

}  // namespace lockstep

#include "lockstep/nn/modules/convolution.hpp"

#include <cmath>

#include "runtime/fail.hpp"

namespace lockstep {
namespace {

Shape weight_shape(const char* layer, int64_t whole, int64_t grouped, Size2d kernel,
                   int64_t groups) {
  if (whole < 1 || grouped < 1 || kernel.height < 1 || kernel.width < 1 || groups < 1 ||
      whole % groups != 0 || grouped % groups != 0) {
    fail(
        "{} has {} and {} channels, a kernel of [{}, {}] and {} groups; all must be positive, and "
        "the groups must divide both counts of channels",
        layer, whole, grouped, kernel.height, kernel.width, groups);
  }
  return {whole, grouped / groups, kernel.height, kernel.width};
}

Init first_values(const Shape& weight) {
  const double bound = 1 / std::sqrt(weight[1] * weight[2] * weight[3]);
  return Init::uniform(-bound, bound);
}

Conv2dOpOptions geometry(const Conv2dOptions& options) {
  return {options.stride, options.padding, options.dilation, options.groups};
}

}  // namespace

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
               const Conv2dOptions& options)
    : options_(geometry(options)) {
  const Shape shape =
      weight_shape("Conv2d", out_channels, in_channels, kernel_size, options.groups);
  weight = register_parameter("weight", shape, first_values(shape));
  if (options.bias) bias = register_parameter("bias", {out_channels}, first_values(shape));
}

ConvTranspose2d::ConvTranspose2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
                                 const Conv2dOptions& options, Size2d output_padding)
    : options_(geometry(options)), output_padding_(output_padding) {
  const Shape shape =
      weight_shape("ConvTranspose2d", in_channels, out_channels, kernel_size, options.groups);
  weight = register_parameter("weight", shape, first_values(shape));
  if (options.bias) bias = register_parameter("bias", {out_channels}, first_values(shape));
}

}  // namespace lockstep

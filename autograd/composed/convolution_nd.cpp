#include "lockstep/autograd/ops/convolution_nd.hpp"

#include "autograd/composed/operands.hpp"
#include "lockstep/autograd/ops/convolution.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/shape.hpp"

namespace lockstep {
namespace {

/// A kernel's way along one axis.
struct Sliding {
  const char* op;
  int64_t taps, stride, padding, dilation;

  void check() const {
    if (taps >= 1 && stride >= 1 && dilation >= 1 && padding >= 0) return;
    refuse(op,
           "the kernel size is {}, the stride {}, the dilation {} and the padding {}; the first "
           "three must be positive, and the last not negative",
           taps, stride, dilation, padding);
  }

  int64_t extent() const { return (taps - 1) * dilation + 1; }

  int64_t windows_in(int64_t size) const {
    check();
    if (extent() <= size + 2 * padding) return (size + 2 * padding - extent()) / stride + 1;
    refuse(op,
           "the kernel spans {} positions, but the input has only {} when padded; use a larger "
           "input or more padding",
           extent(), size + 2 * padding);
  }

  /// [taps, windows]: what each reads of the padded axis.
  Tensor positions(int64_t windows, Device device) const {
    const Tensor in_window = arange(taps, DType::int64, device).unsqueeze(1) * dilation;
    return in_window + arange(windows, DType::int64, device) * stride;
  }
};

void check_operands(const char* op, const Tensor& input, const Tensor& weight, int axes) {
  require_floats(op, input, axes + 1, axes + 2,
                 axes == 1 ? "[N, C, L] or [C, L]" : "[N, C, D, H, W] or [C, D, H, W]");
  require_floats(op, weight, axes + 2, axes + 2,
                 axes == 1 ? "[K, C, S] as the weight" : "[K, C, T, R, S] as the weight");
}

Conv2dOpOptions for_one_row(const Conv1dOpOptions& options) {
  return {{1, options.stride}, {0, options.padding}, {1, options.dilation}, options.groups};
}

Conv2dOpOptions for_planes(const Conv3dOpOptions& options) {
  return {options.stride.plane, options.padding.plane, options.dilation.plane, options.groups,
          options.winograd};
}

Sliding through_depth(const char* op, const Tensor& weight, const Conv3dOpOptions& options) {
  return {op, weight.size(2), options.stride.depth, options.padding.depth, options.dilation.depth};
}

/// [R × S, windows]: what each reads of a padded image that is taken as one axis.
Tensor window_offsets(const char* op, Size2d image, Size2d kernel, const UnfoldOptions& options,
                      Device device) {
  const Sliding down{op, kernel.height, options.stride.height, options.padding.height,
                     options.dilation.height};
  const Sliding across{op, kernel.width, options.stride.width, options.padding.width,
                       options.dilation.width};
  const Tensor rows = down.positions(down.windows_in(image.height), device);
  const Tensor columns = across.positions(across.windows_in(image.width), device);
  const Tensor row_starts = rows.unsqueeze(1).unsqueeze(3) * (image.width + 2 * across.padding);
  const Tensor offsets = row_starts + columns.unsqueeze(1);
  return offsets.flatten(2).flatten(0, 1);
}

}  // namespace

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias,
              const Conv1dOpOptions& options) {
  check_operands("conv1d", input, weight, 1);
  const Tensor row = input.unsqueeze(-2);
  return conv2d(row, weight.unsqueeze(-2), bias, for_one_row(options)).squeeze(-2);
}

Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const Conv1dOpOptions& options, int64_t output_padding) {
  check_operands("conv_transpose1d", input, weight, 1);
  const Tensor row = input.unsqueeze(-2);
  return conv_transpose2d(row, weight.unsqueeze(-2), bias, for_one_row(options),
                          {0, output_padding})
      .squeeze(-2);
}

// The planes under each position of the kernel become the channels of one image.
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias,
              const Conv3dOpOptions& options) {
  check_operands("conv3d", input, weight, 3);
  if (input.dim() == 4) return conv3d(input.unsqueeze(0), weight, bias, options).squeeze(0);
  if (input.size(1) != weight.size(1) * options.groups) {
    refuse("conv3d", "the input {} has {} channels, but the weight {} and its groups need {}",
           input.shape(), input.size(1), weight.shape(), weight.size(1) * options.groups);
  }
  const Sliding sliding = through_depth("conv3d", weight, options);
  const int64_t batch = input.size(0);
  const int64_t depth = sliding.windows_in(input.size(2));
  const Tensor padded = pad(input, {0, 0, 0, 0, sliding.padding, sliding.padding});
  const Tensor depths = sliding.positions(depth, input.device()).flatten();
  const Tensor planes =
      index_select(padded.flatten(3), 2, depths)
          .view({batch, input.size(1) * sliding.taps, depth, input.size(3), input.size(4)});
  const Tensor stacked = planes.transpose(1, 2).flatten(0, 1);
  const Tensor images = conv2d(stacked, weight.flatten(1, 2), bias, for_planes(options));
  return images.view({batch, depth, images.size(1), images.size(2), images.size(3)})
      .transpose(1, 2)
      .contiguous();
}

Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const Conv3dOpOptions& options, Size3d output_padding) {
  constexpr const char* kOp = "conv_transpose3d";
  check_operands(kOp, input, weight, 3);
  if (input.dim() == 4) {
    return conv_transpose3d(input.unsqueeze(0), weight, bias, options, output_padding).squeeze(0);
  }
  const Sliding sliding = through_depth(kOp, weight, options);
  sliding.check();
  const int64_t batch = input.size(0);
  const int64_t windows = input.size(2);
  const int64_t channels = weight.size(1) * options.groups;
  const int64_t padded_depth =
      (windows - 1) * sliding.stride + sliding.extent() + output_padding.depth;
  if (output_padding.depth < 0 || output_padding.depth >= sliding.stride ||
      padded_depth <= 2 * sliding.padding) {
    refuse(kOp,
           "in depth the output_padding is {} and the padding {}; keep the first below the stride, "
           "and let the second leave something of the input {}",
           output_padding.depth, sliding.padding, input.shape());
  }
  if (bias.defined() && bias.shape() != Shape{channels}) {
    refuse(kOp, "the bias has shape {}, but the weight {} needs [{}]", bias.shape(), weight.shape(),
           channels);
  }
  const Tensor stacked = input.transpose(1, 2).flatten(0, 1);
  const Tensor images = conv_transpose2d(stacked, weight.flatten(1, 2), {}, for_planes(options),
                                         output_padding.plane);
  Shape shape{batch, channels, sliding.taps * windows, images.size(2), images.size(3)};
  const Tensor planes = images.view({batch, windows, images.size(1), shape[3], shape[4]})
                            .transpose(1, 2)
                            .reshape(shape);
  shape[2] = padded_depth;
  const Tensor start = bias.defined() ? along_axis(bias.to(images.dtype()), 1, 5)
                                      : zeros({}, images.dtype(), images.device());
  const Tensor depths = sliding.positions(windows, input.device()).flatten();
  const Tensor whole = index_add(start.expand(shape), 2, depths, planes);
  return whole.narrow(2, sliding.padding, padded_depth - 2 * sliding.padding).contiguous();
}

Tensor unfold(const Tensor& input, Size2d kernel_size, const UnfoldOptions& options) {
  require_floats("unfold", input, 3, 4, "[N, C, H, W] or [C, H, W]");
  const Tensor offsets = window_offsets("unfold", {input.size(-2), input.size(-1)}, kernel_size,
                                        options, input.device());
  const auto [rows, columns] = options.padding;
  const Tensor padded = pad(input, {columns, columns, rows, rows}).flatten(-2);
  Shape shape = padded.shape();
  shape[-2] *= offsets.size(0);
  shape[-1] = offsets.size(1);
  return index_select(padded, -1, offsets.flatten()).view(shape);
}

Tensor fold(const Tensor& columns, Size2d output_size, Size2d kernel_size,
            const UnfoldOptions& options) {
  require_floats("fold", columns, 2, 3, "[N, C × R × S, windows]");
  const Tensor offsets =
      window_offsets("fold", output_size, kernel_size, options, columns.device());
  if (columns.size(-2) % offsets.size(0) != 0 || columns.size(-1) != offsets.size(1)) {
    refuse("fold", "the input has shape {}, but these windows need [N, C × {}, {}]",
           columns.shape(), offsets.size(0), offsets.size(1));
  }
  Shape shape = columns.shape();
  shape[-2] /= offsets.size(0);
  shape[-1] = offsets.numel();
  const Tensor terms = columns.reshape(shape);
  const auto [top, left] = options.padding;
  shape[-1] = output_size.height + 2 * top;
  shape.push_back(output_size.width + 2 * left);
  const Tensor nothing = zeros(shape, columns.dtype(), columns.device()).flatten(-2);
  return pad(index_add(nothing, -1, offsets.flatten(), terms).view(shape),
             {-left, -left, -top, -top});
}

}  // namespace lockstep

// Pooling over the last two axes of [N, C, H, W] or [C, H, W].
#pragma once

#include "lockstep/autograd/ops/selection.hpp"
#include "lockstep/autograd/ops/size2d.hpp"
#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

struct Pool2dOptions {
  /// The kernel size unless given.
  std::optional<Size2d> stride;
  Size2d padding = 0;
  /// Keep a last window that reaches past the padded image.
  bool ceil_mode = false;
  /// Whether an average counts the padding as zeros.
  bool count_include_pad = true;
};

Tensor max_pool2d(const Tensor& input, Size2d kernel_size, const Pool2dOptions& options = {});
/// An index counts the pixels of one plane in row-major order.
Selection max_pool2d_with_indices(const Tensor& input, Size2d kernel_size,
                                  const Pool2dOptions& options = {});
Tensor avg_pool2d(const Tensor& input, Size2d kernel_size, const Pool2dOptions& options = {});
Tensor adaptive_avg_pool2d(const Tensor& input, Size2d output_size);

}  // namespace lockstep

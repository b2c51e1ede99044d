// Pooling over the last axis of [N, C, L], or the last three of [N, C, D, H, W]. N may be left out.
#pragma once

#include "lockstep/autograd/ops/selection.hpp"
#include "lockstep/autograd/ops/size3d.hpp"
#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// As Pool2dOptions.
template <class Size>
struct PoolOptions {
  std::optional<Size> stride;
  Size padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};
using Pool1dOptions = PoolOptions<int64_t>;
using Pool3dOptions = PoolOptions<Size3d>;

Tensor max_pool1d(const Tensor& input, int64_t kernel_size, const Pool1dOptions& options = {});
Tensor avg_pool1d(const Tensor& input, int64_t kernel_size, const Pool1dOptions& options = {});
Tensor adaptive_avg_pool1d(const Tensor& input, int64_t output_size);

Tensor max_pool3d(const Tensor& input, Size3d kernel_size, const Pool3dOptions& options = {});
/// An index counts the elements of one volume in row-major order.
Selection max_pool3d_with_indices(const Tensor& input, Size3d kernel_size,
                                  const Pool3dOptions& options = {});
Tensor avg_pool3d(const Tensor& input, Size3d kernel_size, const Pool3dOptions& options = {});
Tensor adaptive_avg_pool3d(const Tensor& input, Size3d output_size);

}  // namespace lockstep

#include "lockstep/autograd/ops/pooling_nd.hpp"

#include "autograd/composed/operands.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/pooling.hpp"

namespace lockstep {
namespace {

Tensor as_one_row(const char* op, const Tensor& input) {
  require_floats(op, input, 2, 3, "[N, C, L] or [C, L]");
  return input.unsqueeze(-2);
}

Pool2dOptions along_row(int64_t kernel_size, const Pool1dOptions& options) {
  return {Size2d(1, options.stride.value_or(kernel_size)),
          {0, options.padding},
          options.ceil_mode,
          options.count_include_pad};
}

/// A volume is pooled plane by plane, and then in depth, as an image with one plane in each row.
class VolumePool {
 public:
  VolumePool(const char* op, const Tensor& input, Size3d kernel, const Pool3dOptions& options)
      : shape_(input.shape()) {
    require_floats(op, input, 4, 5, "[N, C, D, H, W] or [C, D, H, W]");
    const Size3d stride = options.stride.value_or(kernel);
    planes = input.flatten(0, -4);
    in_plane = {stride.plane, options.padding.plane, options.ceil_mode, options.count_include_pad};
    in_depth = {Size2d(stride.depth, 1),
                {options.padding.depth, 0},
                options.ceil_mode,
                options.count_include_pad};
  }

  Tensor as_volumes(const Tensor& rows, const Tensor& pooled_planes) const {
    Shape shape = shape_;
    shape[-3] = rows.size(-2);
    for (const int axis : {-2, -1}) shape[axis] = pooled_planes.size(axis);
    return rows.view(shape);
  }

  Tensor planes;  // [N × C, D, H, W]
  Pool2dOptions in_plane;
  Pool2dOptions in_depth;

 private:
  Shape shape_;
};

}  // namespace

Tensor max_pool1d(const Tensor& input, int64_t kernel_size, const Pool1dOptions& options) {
  return max_pool2d(as_one_row("max_pool1d", input), {1, kernel_size},
                    along_row(kernel_size, options))
      .squeeze(-2);
}

Tensor avg_pool1d(const Tensor& input, int64_t kernel_size, const Pool1dOptions& options) {
  return avg_pool2d(as_one_row("avg_pool1d", input), {1, kernel_size},
                    along_row(kernel_size, options))
      .squeeze(-2);
}

Tensor adaptive_avg_pool1d(const Tensor& input, int64_t output_size) {
  return adaptive_avg_pool2d(as_one_row("adaptive_avg_pool1d", input), {1, output_size})
      .squeeze(-2);
}

Tensor max_pool3d(const Tensor& input, Size3d kernel_size, const Pool3dOptions& options) {
  const VolumePool pool("max_pool3d", input, kernel_size, options);
  const Tensor planes = max_pool2d(pool.planes, kernel_size.plane, pool.in_plane);
  return pool.as_volumes(max_pool2d(planes.flatten(2), {kernel_size.depth, 1}, pool.in_depth),
                         planes);
}

Selection max_pool3d_with_indices(const Tensor& input, Size3d kernel_size,
                                  const Pool3dOptions& options) {
  const VolumePool pool("max_pool3d", input, kernel_size, options);
  const auto [planes, in_plane] =
      max_pool2d_with_indices(pool.planes, kernel_size.plane, pool.in_plane);
  const auto [rows, winners] =
      max_pool2d_with_indices(planes.flatten(2), {kernel_size.depth, 1}, pool.in_depth);
  const Tensor depths = along_axis(arange(input.size(-3), DType::int64, input.device()), 1, 4);
  const Tensor in_volume = in_plane + depths * (input.size(-2) * input.size(-1));
  const Tensor candidates = in_volume.flatten(1);
  const Tensor indices = gather(candidates, 1, winners.flatten(1)).view(rows.shape());
  return {pool.as_volumes(rows, planes), pool.as_volumes(indices, planes)};
}

Tensor avg_pool3d(const Tensor& input, Size3d kernel_size, const Pool3dOptions& options) {
  const VolumePool pool("avg_pool3d", input, kernel_size, options);
  const Tensor planes = avg_pool2d(in_fp32(pool.planes), kernel_size.plane, pool.in_plane);
  const Tensor rows = avg_pool2d(planes.flatten(2), {kernel_size.depth, 1}, pool.in_depth);
  return narrowed_like(input, pool.as_volumes(rows, planes));
}

Tensor adaptive_avg_pool3d(const Tensor& input, Size3d output_size) {
  const VolumePool pool("adaptive_avg_pool3d", input, 1, {});
  const Tensor planes = adaptive_avg_pool2d(in_fp32(pool.planes), output_size.plane);
  const Tensor rows =
      adaptive_avg_pool2d(planes.flatten(2), {output_size.depth, planes.size(2) * planes.size(3)});
  return narrowed_like(input, pool.as_volumes(rows, planes));
}

}  // namespace lockstep

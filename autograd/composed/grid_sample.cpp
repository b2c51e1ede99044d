#include "lockstep/autograd/ops/resampling.hpp"

#include <algorithm>

#include "autograd/composed/operands.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/division.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/pointwise.hpp"
#include "lockstep/autograd/ops/shape.hpp"

namespace lockstep {
namespace {

/// For every point of a grid, one element that it reads.
struct GridTap {
  Tensor offset;  // int64
  Tensor is_inside;
  Tensor weight;
};

/// Positions along one axis of the input, counted in elements.
struct GridAxis {
  const GridSampleOptions& options;
  double size;

  Tensor position(const Tensor& coordinate) const {
    if (options.align_corners) return (coordinate + 1) * ((size - 1) / 2);
    return ((coordinate + 1) * size - 1) / 2;
  }

  Tensor confined(Tensor position) const {
    if (options.padding_mode == GridPadding::zeros) return position;
    const double edge = options.align_corners ? 0 : -0.5;
    const double span = options.align_corners ? size - 1 : size;
    if (options.padding_mode == GridPadding::reflection && span > 0) {
      const Tensor turn = fmod(abs(position - edge), 2 * span);
      position = where(turn < span, turn, 2 * span - turn) + edge;
    }
    return hardtanh(position, 0, size - 1);
  }

  GridTap tap(const Tensor& whole, const Tensor& weight) const {
    const Tensor is_inside = logical_and(whole >= 0, whole < size);
    return {where(is_inside, whole, 0).to(DType::int64), is_inside, weight};
  }

  std::vector<GridTap> taps(const Tensor& coordinate) const {
    if (options.mode == Interpolation::bicubic) return cubic_taps(position(coordinate));
    const Tensor at = confined(position(coordinate));
    if (options.mode == Interpolation::nearest) {
      // The weight carries a gradient of zero to the grid, as in PyTorch.
      const Tensor nearest = round(at.detach());
      return {tap(nearest, sign(abs(at) + 1))};
    }
    const Tensor below = floor(at.detach());
    const Tensor fraction = at - below;
    return {tap(below, 1 - fraction), tap(below + 1, fraction)};
  }

  std::vector<GridTap> cubic_taps(const Tensor& at) const {
    constexpr double kSlope = -0.75;
    const Tensor below = floor(at.detach());
    const Tensor fraction = at - below;
    std::vector<GridTap> result;
    for (int step = -1; step <= 2; ++step) {
      const Tensor x = step <= 0 ? fraction - step : step - fraction;
      const Tensor weight = step == 0 || step == 1 ? ((kSlope + 2) * x - (kSlope + 3)) * x * x + 1
                                                   : (((x - 5) * x + 8) * x - 4) * kSlope;
      result.push_back(tap(confined(below + step), weight));
    }
    return result;
  }
};

/// Each tap so far with each along one more axis, whose elements are `stride` apart.
std::vector<GridTap> crossed(const std::vector<GridTap>& inner, const std::vector<GridTap>& outer,
                             int64_t stride) {
  std::vector<GridTap> result;
  for (const GridTap& b : outer) {
    for (const GridTap& a : inner) {
      result.push_back({a.offset + b.offset * stride, logical_and(a.is_inside, b.is_inside),
                        a.weight * b.weight});
    }
  }
  return result;
}

}  // namespace

Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options) {
  require_floats("grid_sample", input, 4, 5, "[N, C, H, W] or [N, C, D, H, W]");
  const int axes = input.dim() - 2;
  const int64_t batch = input.size(0);
  if (grid.dim() != input.dim() || grid.size(0) != batch || grid.size(-1) != axes ||
      !is_floating(grid.dtype())) {
    refuse("grid_sample", "the grid is {} {}, but the input {} needs floating-point [{}, {}, {}]",
           grid.dtype(), grid.shape(), input.shape(), batch, axes == 2 ? "P, Q" : "P, Q, R", axes);
  }
  if (options.mode == Interpolation::area || options.mode == Interpolation::nearest_exact) {
    refuse("grid_sample", "the mode must be bilinear, nearest or bicubic");
  }
  const Tensor points = in_fp32(grid).flatten(1, -2).unsqueeze(1);
  std::vector<GridTap> taps;
  int64_t elements = 1;
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t size = input.size(-1 - axis);
    if (size == 0) refuse("grid_sample", "the input {} has no elements to read", input.shape());
    const auto along = GridAxis{options, static_cast<double>(size)}.taps(points.select(-1, axis));
    taps = axis == 0 ? along : crossed(taps, along, elements);
    elements *= size;
  }
  const Tensor planes = pad(in_fp32(input).flatten(2), {0, 1});  // a zero for all that lies outside
  Tensor result;
  for (const GridTap& tap : taps) {
    const Tensor places = where(tap.is_inside, tap.offset, elements);
    const Tensor term = gather(planes, 2, places.expand({batch, input.size(1), -1})) * tap.weight;
    result = result.defined() ? result + term : term;
  }
  Shape shape(grid.shape().begin(), grid.shape().end() - 1);
  shape.insert(1, input.size(1));
  return narrowed_like(input, result.reshape(shape));
}

Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners) {
  const int axes = size.size() - 2;
  if ((axes != 2 && axes != 3) || theta.shape() != Shape{size[0], axes, axes + 1} ||
      !is_floating(theta.dtype()) || std::ranges::min(size) < 1) {
    refuse("affine_grid",
           "theta is {} {} and the size {}; give floating-point [N, 2, 3] for [N, C, H, W], or [N, "
           "3, 4] for [N, C, D, H, W]",
           theta.dtype(), theta.shape(), size);
  }
  Shape shape(size.begin() + 2, size.end());
  std::vector<Tensor> coordinates;
  for (int axis = axes - 1; axis >= 0; --axis) {
    const int64_t count = shape[axis];
    const Tensor centred = arange(1 - count, count, 2, DType::float32, theta.device());
    const int64_t extent = align_corners ? std::max<int64_t>(count - 1, 1) : count;
    coordinates.push_back(along_axis(centred / extent, axis, axes).expand(shape));
  }
  coordinates.push_back(ones(shape, DType::float32, theta.device()));
  const Tensor points = stack(coordinates, -1).flatten(0, -2);
  const Tensor moved = matmul(points, in_fp32(theta).transpose(1, 2));
  shape.insert(0, size[0]);
  shape.push_back(axes);
  return narrowed_like(theta, moved.reshape(shape));
}

}  // namespace lockstep

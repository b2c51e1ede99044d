#include "lockstep/autograd/ops/prod.hpp"

#include "autograd/composed/operands.hpp"
#include "autograd/ops/axes.hpp"
#include "lockstep/autograd/ops/shape.hpp"

namespace lockstep {
namespace {

/// Multiplies one half by the other until a single slice is left.
Tensor product_along(Tensor x, int axis) {
  if (x.size(axis) == 0) return x.sum(axis, true) + 1;
  while (x.size(axis) > 1) {
    const int64_t half = x.size(axis) / 2;
    const Tensor first_half = x.narrow(axis, 0, half);
    const Tensor pairs = first_half * x.narrow(axis, half, half);
    x = x.size(axis) % 2 == 0 ? pairs : cat({pairs, x.narrow(axis, -1, 1)}, axis);
  }
  return x;
}

}  // namespace

Tensor prod(const Tensor& x, const Axes& axes, bool keepdim) {
  const AxisSet reduced(Op("prod", {}), axes.of(x), x.dim());
  Tensor result = in_wide_type(x);
  for (int axis = 0; axis < x.dim(); ++axis) {
    if (reduced.contains(axis)) result = product_along(result, axis);
  }
  if (result.is_same(x)) result = x.clone();
  return narrowed_like(x, result.reshape(reduced.reduce(x.shape(), keepdim)));
}

Tensor cumprod(const Tensor& x, int axis) {
  axis = existing_axis("cumprod", axis, x.dim());
  Tensor result = in_wide_type(x);
  for (int64_t reach = 1; reach < x.size(axis); reach *= 2) {
    const Tensor later = result.slice(axis, reach);
    const Tensor longer = later * result.slice(axis, 0, -reach);
    result = cat({result.narrow(axis, 0, reach), longer}, axis);
  }
  return result.is_same(x) ? x.clone() : narrowed_like(x, result);
}

}  // namespace lockstep

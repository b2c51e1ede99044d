#include "lockstep/autograd/ops/reduction.hpp"

#include <algorithm>

#include "autograd/ops/axes.hpp"
#include "autograd/tape/arrays.hpp"
#include "kernels/reduction/reduce.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"

namespace lockstep {
namespace {

using Kind = kernels::Reduce::Kind;

DType sum_type(const Tensor& x) { return is_floating(x.dtype()) ? x.dtype() : DType::int64; }

Tensor reduce(const Op& op, Kind kind, const Tensor& x, AxisSet axes, bool keepdim, DType dtype) {
  Tensor out = empty(axes.reduce(x.shape(), keepdim), dtype, op.device());
  kernels::Reduce kernel{kind, acquire(x), acquire(out)};
  kernel.out.shape = axes.reduce(x.shape(), true);
  kernel.out.strides = contiguous_strides(kernel.out.shape);
  kernels::launch(op.device(), kernel);
  return out;
}

Tensor spread_over(const Tensor& result, AxisSet axes, const Shape& shape) {
  return axes.restore(result, shape).expand(shape);
}

void require_elements(const Op& op, const Tensor& x, AxisSet axes) {
  if (axes.count(x.shape()) == 0) {
    fail_op(op, "a reduced axis of shape {} is empty, so it has no extreme", x.shape());
  }
}

Tensor extreme(const char* name, Kind kind, const Tensor& x, const Shape& list, bool keepdim) {
  Op op(name, {x});
  const AxisSet axes(op, list, x.dim());
  require_elements(op, x, axes);
  op.save(x);
  Tensor out = reduce(op, kind, x, axes, keepdim, x.dtype());
  op.save(out);
  return op.finish(std::move(out), [axes, list](Backward& b) {
    const Tensor input = b.saved(0);
    const Tensor is_nan = isnan(input);
    const Tensor reaches = logical_or(input == axes.restore(b.saved(1), input.shape()), is_nan);
    const Tensor ties = reaches.sum(list, true);
    const Tensor share = axes.restore(b.grad(), input.shape()) / ties;
    b.set_grad(0, where(reaches, share, 0));
  });
}

/// `view` with `axis` last, as the kernels that run along one axis take it.
View with_axis_last(View view, int axis) {
  if (view.dim() == 0) {
    view.shape = view.strides = {1};
    return view;
  }
  for (Shape* list : {&view.shape, &view.strides}) {
    const int64_t moved = (*list)[axis];
    list->erase(axis);
    list->push_back(moved);
  }
  return view;
}

Selection find_extremes(const char* name, bool largest, const Tensor& x, int axis, bool keepdim) {
  Op op(name, {x});
  const AxisSet axes(op, {axis}, x.dim());
  require_elements(op, x, axes);
  if (axis < 0) axis += x.dim();
  Tensor values = empty(axes.reduce(x.shape(), keepdim), x.dtype(), op.device());
  Tensor indices = empty(values.shape(), DType::int64, op.device());
  kernels::launch(op.device(), kernels::FindExtreme{largest, with_axis_last(acquire(x), axis),
                                                    acquire(values), acquire(indices)});
  op.save(indices);
  values = op.finish(std::move(values), [axes, axis](Backward& b) {
    const Shape& shape = b.input_shape(0);
    if (shape.empty()) return b.set_grad(0, b.grad());
    const Tensor chosen = axes.restore(b.saved(0), shape);
    Tensor places = arange(shape[axis], DType::int64, chosen.device());
    while (places.dim() < shape.size() - axis) places = places.unsqueeze(-1);
    b.set_grad(0, where(places == chosen, axes.restore(b.grad(), shape), 0));
  });
  return {values, indices};
}

Tensor find_index(const char* name, bool largest, const Tensor& x, std::optional<int> axis,
                  bool keepdim) {
  if (axis) return find_extremes(name, largest, x.detach(), *axis, keepdim).indices;
  Tensor index = find_extremes(name, largest, x.detach().flatten(), 0, false).indices;
  while (keepdim && index.dim() < x.dim()) index = index.unsqueeze(0);
  return index;
}

/// Running sums from the front or from the back; each is the other's gradient.
Tensor running_sums(const Tensor& x, int axis, bool from_back) {
  Op op("cumsum", {x});
  axis = wrap_axis(axis, std::max(x.dim(), 1));
  Tensor out = empty(x.shape(), sum_type(x), op.device());
  kernels::launch(op.device(), kernels::CumulativeSum{from_back, with_axis_last(acquire(x), axis),
                                                      with_axis_last(acquire(out), axis)});
  return op.finish(std::move(out), [axis, from_back](Backward& b) {
    b.set_grad(0, running_sums(b.grad(), axis, !from_back));
  });
}

Tensor as_mask(const Tensor& x) { return x.dtype() == DType::boolean ? x : x != 0; }

}  // namespace

Shape Axes::of(const Tensor& x) const { return list_ ? *list_ : all_axes(x); }

Tensor Tensor::sum() const { return sum(all_axes(*this)); }
Tensor Tensor::mean() const { return mean(all_axes(*this)); }

Tensor Tensor::sum(const Shape& list, bool keepdim) const {
  Op op("sum", {*this});
  const AxisSet axes(op, list, dim());
  return op.finish(
      reduce(op, Kind::sum, *this, axes, keepdim, sum_type(*this)),
      [axes](Backward& b) { b.set_grad(0, spread_over(b.grad(), axes, b.input_shape(0))); });
}

Tensor Tensor::mean(const Shape& list, bool keepdim) const {
  Op op("mean", {*this});
  const AxisSet axes(op, list, dim());
  const DType type = is_floating(dtype()) ? dtype() : DType::float32;
  return op.finish(reduce(op, Kind::mean, *this, axes, keepdim, type), [axes](Backward& b) {
    const Shape& shape = b.input_shape(0);
    const int64_t count = std::max<int64_t>(axes.count(shape), 1);
    b.set_grad(0, spread_over(b.grad() / count, axes, shape));
  });
}

Tensor sum(const Tensor& x, const Axes& axes, bool keepdim) { return x.sum(axes.of(x), keepdim); }
Tensor mean(const Tensor& x, const Axes& axes, bool keepdim) { return x.mean(axes.of(x), keepdim); }
Tensor cumsum(const Tensor& x, int axis) { return running_sums(x, axis, false); }

Tensor amax(const Tensor& x, const Axes& axes, bool keepdim) {
  return extreme("amax", Kind::max, x, axes.of(x), keepdim);
}

Tensor amin(const Tensor& x, const Axes& axes, bool keepdim) {
  return extreme("amin", Kind::min, x, axes.of(x), keepdim);
}

Selection max(const Tensor& x, int axis, bool keepdim) {
  return find_extremes("max", true, x, axis, keepdim);
}

Selection min(const Tensor& x, int axis, bool keepdim) {
  return find_extremes("min", false, x, axis, keepdim);
}

Tensor argmax(const Tensor& x, std::optional<int> axis, bool keepdim) {
  return find_index("argmax", true, x, axis, keepdim);
}

Tensor argmin(const Tensor& x, std::optional<int> axis, bool keepdim) {
  return find_index("argmin", false, x, axis, keepdim);
}

Tensor any(const Tensor& x, const Axes& axes, bool keepdim) {
  const Op op("any", {x});
  return reduce(op, Kind::sum, as_mask(x), AxisSet(op, axes.of(x), x.dim()), keepdim,
                DType::boolean);
}

Tensor all(const Tensor& x, const Axes& axes, bool keepdim) {
  const Op op("all", {x});
  const AxisSet set(op, axes.of(x), x.dim());
  return reduce(op, Kind::sum, as_mask(x), set, keepdim, DType::int64) == set.count(x.shape());
}

}  // namespace lockstep

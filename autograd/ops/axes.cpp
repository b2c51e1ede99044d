#include "autograd/ops/axes.hpp"

#include <algorithm>

namespace lockstep {

Shape all_axes(const Tensor& x) {
  Shape axes;
  for (int axis = 0; axis < x.dim(); ++axis) axes.push_back(axis);
  return axes;
}

AxisSet::AxisSet(const Op& op, const Shape& axes, int dims) {
  for (int64_t given : axes) {
    const int axis = wrap_axis(given, std::max(dims, 1));
    if (contains(axis)) fail_op(op, "{} names axis {} twice; name each once", axes, axis);
    bits_ |= 1U << axis;
  }
}

Shape AxisSet::reduce(const Shape& shape, bool keepdim) const {
  Shape result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (!contains(axis)) {
      result.push_back(shape[axis]);
    } else if (keepdim) {
      result.push_back(1);
    }
  }
  return result;
}

int64_t AxisSet::count(const Shape& shape) const {
  int64_t count = 1;
  for (int axis = 0; axis < shape.size(); ++axis) count *= contains(axis) ? shape[axis] : 1;
  return count;
}

Tensor AxisSet::restore(const Tensor& result, const Shape& shape) const {
  const bool broadcasts = result.dim() == 0 || result.dim() == shape.size();
  return broadcasts ? result : result.reshape(reduce(shape, true));
}

int existing_axis(const Op& op, int64_t axis, int dims) {
  if (dims == 0) fail_op(op, "a scalar has no axes; give it one with unsqueeze(0)");
  return wrap_axis(axis, dims);
}

}  // namespace lockstep

#include <algorithm>

#include "autograd/ops/axes.hpp"
#include "autograd/ops/elementwise.hpp"
#include "kernels/copy/copy.hpp"

namespace lockstep {
namespace {

/// `wanted` with its -1, if any, replaced.
Shape resolve_shape(const Op& op, const Shape& from, const Shape& wanted) {
  Shape shape = wanted;
  int64_t* open = nullptr;
  int64_t known = 1;
  bool overflows = false;
  for (int64_t& size : shape) {
    if (size == -1 && open == nullptr) {
      open = &size;
    } else if (size < 0) {
      fail_op(op, "{} is no shape: one size may be -1, and no other negative", wanted);
    } else {
      overflows |= __builtin_mul_overflow(known, size, &known);
    }
  }
  const int64_t count = from.numel();
  if (overflows || (open != nullptr ? known == 0 || count % known != 0 : known != count)) {
    fail_op(op, "the {} elements of shape {} do not make the shape {}", count, from, wanted);
  }
  if (open != nullptr) *open = count / known;
  return shape;
}

/// Strides that show the same elements in the same order as `shape`, if there are any.
std::optional<Shape> strides_as(const Array& array, const Shape& shape) {
  Shape strides = contiguous_strides(shape);
  if (array.is_contiguous()) return strides;
  // New axes take their elements from runs of old axes that one stride can walk.
  int old_axis = array.shape.size() - 1;
  int64_t left_in_run = 1;
  int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    while (left_in_run % shape[axis] != 0) {
      while (array.shape[old_axis] == 1) --old_axis;
      if (left_in_run == 1) stride = array.strides[old_axis];
      if (array.strides[old_axis] != stride * left_in_run) return std::nullopt;
      left_in_run *= array.shape[old_axis--];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left_in_run /= shape[axis];
  }
  return strides;
}

void reshape_rule(Backward& b) { b.set_grad(0, b.grad().reshape(b.input_shape(0))); }

Tensor finish_reshaped(Op& op, const Tensor& x, const Shape& shape, const Shape& strides) {
  const Array& array = array_of(x);
  return finish_view(op, x, {array.storage, shape, strides, array.offset, array.dtype},
                     reshape_rule);
}

Tensor view_or_copy(Op& op, const Tensor& x, const Shape& shape) {
  if (const auto strides = strides_as(array_of(x), shape)) {
    return finish_reshaped(op, x, shape, *strides);
  }
  Array copy = Array::empty(x.shape(), x.dtype(), op.device());
  kernels::launch(op.device(), kernels::Copy{acquire(x), acquire(copy)});
  return op.finish(wrap(Array::over(std::move(copy.storage), shape, x.dtype())), reshape_rule);
}

/// Evenly spaced places along one axis.
struct Range {
  int axis;
  int64_t start;
  int64_t length;
  int64_t step = 1;
  bool drops_axis = false;

  Array of(Array array) const {
    if (length > 0) array.offset += start * array.strides[axis];
    array.shape[axis] = length;
    if (length > 1) array.strides[axis] *= step;
    if (drops_axis) {
      array.shape.erase(axis);
      array.strides.erase(axis);
    }
    return array;
  }
};

Tensor finish_range(Op& op, const Tensor& x, const Range& range);

/// Zeros of `shape` with `values` in `range`.
Tensor spread(const Tensor& values, const Shape& shape, const Range& range) {
  Op op("spread", {values});
  Tensor out = zeros(shape, values.dtype(), op.device());
  kernels::launch(op.device(), kernels::Copy{acquire(values), acquire(range.of(array_of(out)))});
  return op.finish(std::move(out), [range](Backward& b) {
    const Tensor grad = b.grad();
    Op slice("slice", {grad});
    b.set_grad(0, finish_range(slice, grad, range));
  });
}

Tensor finish_range(Op& op, const Tensor& x, const Range& range) {
  return finish_view(op, x, range.of(array_of(x)), [range](Backward& b) {
    // A loop over slices would otherwise take quadratic time, in adding zeros.
    Tensor partial = b.create_graph() ? Tensor() : b.take_partial_grad(0);
    if (!partial.defined()) return b.set_grad(0, spread(b.grad(), b.input_shape(0), range));
    wrap(range.of(array_of(partial))).add_(b.grad());
    b.set_grad(0, std::move(partial));
  });
}

}  // namespace

Tensor Tensor::view(const Shape& wanted) const {
  Op op("view", {*this});
  const Shape resolved = resolve_shape(op, shape(), wanted);
  const auto new_strides = strides_as(array_of(*this), resolved);
  if (!new_strides) {
    fail_op(op, "a tensor of shape {} and strides {} has no view of shape {}; use reshape()",
            shape(), strides(), resolved);
  }
  return finish_reshaped(op, *this, resolved, *new_strides);
}

Tensor Tensor::reshape(const Shape& wanted) const {
  Op op("reshape", {*this});
  return view_or_copy(op, *this, resolve_shape(op, shape(), wanted));
}

Tensor Tensor::flatten(int first_axis, int last_axis) const {
  Op op("flatten", {*this});
  Shape merged = dim() == 0 ? Shape{1} : shape();
  const int first = wrap_axis(first_axis, merged.size());
  const int last = wrap_axis(last_axis, merged.size());
  if (first > last) {
    fail_op(op, "the first axis, {}, lies after the last, {}, in shape {}", first, last, shape());
  }
  for (int axis = last; axis > first; --axis) {
    merged[first] *= merged[axis];
    merged.erase(axis);
  }
  return view_or_copy(op, *this, merged);
}

Tensor Tensor::squeeze(int axis) const {
  Op op("squeeze", {*this});
  axis = wrap_axis(axis, std::max(dim(), 1));
  Shape squeezed = shape();
  if (dim() > 0 && squeezed[axis] == 1) squeezed.erase(axis);
  return view_or_copy(op, *this, squeezed);
}

Tensor Tensor::unsqueeze(int axis) const {
  Op op("unsqueeze", {*this});
  Shape longer = shape();
  longer.insert(wrap_axis(axis, dim() + 1), 1);
  return view_or_copy(op, *this, longer);
}

Tensor Tensor::transpose(int first, int second) const {
  Op op("transpose", {*this});
  first = existing_axis(op, first, dim());
  second = existing_axis(op, second, dim());
  Array array = array_of(*this);
  std::swap(array.shape[first], array.shape[second]);
  std::swap(array.strides[first], array.strides[second]);
  return finish_view(op, *this, std::move(array), [first, second](Backward& b) {
    b.set_grad(0, b.grad().transpose(first, second));
  });
}

Tensor Tensor::permute(const Shape& axes) const {
  Op op("permute", {*this});
  if (axes.size() != dim()) fail_op(op, "{} must name each axis of shape {} once", axes, shape());
  Array array = array_of(*this);
  Shape inverse = axes;
  unsigned seen = 0;
  for (int place = 0; place < dim(); ++place) {
    const int axis = wrap_axis(axes[place], dim());
    if ((seen >> axis & 1) != 0) fail_op(op, "{} names axis {} twice; name each once", axes, axis);
    seen |= 1U << axis;
    array.shape[place] = shape()[axis];
    array.strides[place] = strides()[axis];
    inverse[axis] = place;
  }
  return finish_view(op, *this, std::move(array),
                     [inverse](Backward& b) { b.set_grad(0, b.grad().permute(inverse)); });
}

Tensor Tensor::expand(const Shape& wanted) const {
  Op op("expand", {*this});
  Array array = array_of(*this);
  array.shape = wanted;
  bool fits = wanted.size() >= dim();
  int64_t count = 1;
  for (int axis = -wanted.size(); axis < 0; ++axis) {
    const bool is_old = -axis <= dim();
    if (is_old && wanted[axis] == -1) array.shape[axis] = shape()[axis];
    fits &= array.shape[axis] >= 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(array.shape[axis], 1), &count)) {
      fail_op(op, "shape {} has more elements than 64 bits can count", wanted);
    }
    fits &= !is_old || shape()[axis] == 1 || shape()[axis] == array.shape[axis];
  }
  if (!fits) {
    fail_op(op, "shape {} cannot become {}: only sizes of 1 can grow, and new axes go in front",
            shape(), wanted);
  }
  array.strides = broadcast_strides(shape(), strides(), array.shape);
  return finish_view(op, *this, std::move(array), [](Backward& b) { b.set_grad(0, b.grad()); });
}

Tensor Tensor::narrow(int axis, int64_t start, int64_t length) const {
  Op op("narrow", {*this});
  axis = existing_axis(op, axis, dim());
  const int64_t extent = shape()[axis];
  const int64_t first = start < 0 ? start + extent : start;
  if (first < 0 || length < 0 || length > extent - first) {
    fail_op(op, "{} elements from {} do not lie within axis {} of shape {}", length, start, axis,
            shape());
  }
  return finish_range(op, *this, {axis, first, length});
}

Tensor Tensor::slice(int axis, int64_t start, int64_t end, int64_t step) const {
  Op op("slice", {*this});
  axis = existing_axis(op, axis, dim());
  if (step < 1) fail_op(op, "the step is {}, but must be positive; reverse with flip()", step);
  const int64_t extent = shape()[axis];
  start = std::clamp<int64_t>(start < 0 ? start + extent : start, 0, extent);
  end = std::clamp<int64_t>(end < 0 ? end + extent : end, start, extent);
  return finish_range(op, *this,
                      {axis, start, end == start ? 0 : (end - start - 1) / step + 1, step});
}

Tensor Tensor::select(int axis, int64_t index) const {
  Op op("select", {*this});
  axis = existing_axis(op, axis, dim());
  const int64_t extent = shape()[axis];
  if (index < -extent || index >= extent) {
    fail_op(op, "index {} does not lie within axis {} of shape {}", index, axis, shape());
  }
  return finish_range(op, *this, {axis, index < 0 ? index + extent : index, 1, 1, true});
}

}  // namespace lockstep

#include "lockstep/autograd/ops/slices.hpp"

#include <algorithm>

#include "autograd/composed/operands.hpp"
#include "autograd/ops/axes.hpp"
#include "lockstep/autograd/ops/shape.hpp"

namespace lockstep {
namespace {

void replace_part(const char* name, const Tensor& part, const Tensor& source) {
  if (source.shape() != part.shape()) {
    refuse(name, "the source has shape {}, but the part that it replaces {}", source.shape(),
           part.shape());
  }
  part.copy_(source);
}

}  // namespace

Tensor diagonal(const Tensor& x, int64_t offset, int first_axis, int second_axis) {
  Op op("diagonal", {x});
  const int down = existing_axis(op, first_axis, x.dim());
  const int across = existing_axis(op, second_axis, x.dim());
  if (down == across) fail_op(op, "both axes are {}; name two different ones", down);
  offset = std::clamp(offset, -x.size(down), x.size(across));
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const int64_t length = std::min(x.size(down) - row, x.size(across) - column);
  Array view = array_of(x);
  if (length > 0) view.offset += row * view.strides[down] + column * view.strides[across];
  for (const int axis : {std::max(down, across), std::min(down, across)}) {
    view.shape.erase(axis);
    view.strides.erase(axis);
  }
  view.shape.push_back(length);
  view.strides.push_back(x.strides()[down] + x.strides()[across]);
  return finish_view(op, x, std::move(view), [offset, down, across](Backward& b) {
    const Tensor grad = b.grad();
    const Tensor whole = zeros(b.input_shape(0), grad.dtype(), grad.device());
    diagonal(whole, offset, down, across).copy_(grad);
    b.set_grad(0, whole);
  });
}

Tensor roll(const Tensor& x, int64_t shift, int axis) {
  const int64_t size = x.size(existing_axis("roll", axis, x.dim()));
  const int64_t cut = size == 0 ? 0 : (size - shift % size) % size;
  return cat({x.slice(axis, cut), x.slice(axis, 0, cut)}, axis);
}

Tensor select_scatter(const Tensor& input, const Tensor& source, int axis, int64_t index) {
  Tensor result = input.clone();
  replace_part("select_scatter", result.select(axis, index), source);
  return result;
}

Tensor slice_scatter(const Tensor& input, const Tensor& source, int axis, int64_t start,
                     int64_t end, int64_t step) {
  Tensor result = input.clone();
  replace_part("slice_scatter", result.slice(axis, start, end, step), source);
  return result;
}

}  // namespace lockstep

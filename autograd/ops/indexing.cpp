#include "lockstep/autograd/ops/indexing.hpp"

#include "autograd/ops/indexing.hpp"
#include "autograd/tape/arrays.hpp"
#include "kernels/indexing/indexing.hpp"
#include "lockstep/autograd/ops/compare.hpp"

namespace lockstep {
namespace {

constexpr int kNoAxis = -1;

void check_integers(const Op& op, const Tensor& index) {
  const DType dtype = array_of(index).dtype;
  if (dtype == DType::boolean) {
    fail_op(op, "the index is bool; give integers: nonzero() lists the places where a mask holds");
  }
  if (is_floating(dtype)) {
    fail_op(op, "the index is {}; give integers, such as from to(DType::int64)", dtype);
  }
}

// The first elements of `whole` that `index` covers, and all of them along `free_axis`.
View corner(const Op& op, const char* role, const Tensor& whole, const Tensor& index,
            int free_axis) {
  View view = acquire(array_of(whole));
  bool fits = index.dim() == view.dim();
  for (int axis = 0; fits && axis < view.dim(); ++axis) {
    if (axis == free_axis) continue;
    fits = index.size(axis) <= view.shape[axis];
    view.shape[axis] = index.size(axis);
  }
  if (!fits) {
    fail_op(
        op, "the index {} does not fit in the {} {}; it needs as many axes, and no larger sizes{}",
        index.shape(), role, whole.shape(), free_axis == kNoAxis ? "" : " off the indexed axis");
  }
  return view;
}

// `values` in the first elements of zeros.
Tensor padded(const Tensor& values, const Shape& shape) {
  if (values.shape() == shape) return values;
  const Tensor result = zeros(shape, values.dtype(), values.device());
  Tensor part = result;
  for (int axis = 0; axis < shape.size(); ++axis) part = part.narrow(axis, 0, values.size(axis));
  part.copy_(values);
  return result;
}

Tensor scatter_for(const char* name, const Tensor& input, int given_axis, const Tensor& index,
                   const Tensor& source, bool add) {
  Op op(name, {input, source, index});
  check_integers(op, index);
  const int axis = wrap_axis(given_axis, array_of(input).shape.size());
  op.save(index);
  const DType dtype = promote(input.dtype(), array_of(source).dtype);
  const DType working = !add ? dtype : is_floating(dtype) ? DType::float32 : DType::int64;
  const Tensor output = empty(input.shape(), working, op.device()).copy_(input);
  const kernels::Scatter kernel{corner(op, "source", source.to(working), index, kNoAxis),
                                acquire(index.to(DType::int64)),
                                corner(op, "input", output, index, axis),
                                axis,
                                add,
                                name};
  if (index.numel() > 0) kernels::launch(op.device(), kernel);
  return op.finish(output.to(dtype), [axis, add](Backward& b) {
    const Tensor grad = b.grad();
    if (b.needs_grad(0)) b.set_grad(0, add ? grad : scatter(grad, axis, b.saved(0), 0.0));
    if (b.needs_grad(1)) b.set_grad(1, padded(gather(grad, axis, b.saved(0)), b.input_shape(1)));
  });
}

Tensor constant(const Shape& shape, double value, DType dtype, Device device) {
  return full({}, value, dtype, device).expand(shape);
}

// A list of slices as an index of single elements, which takes no more memory.
Tensor slice_index(const char* name, const Tensor& input, int given_axis, const Tensor& index,
                   const Tensor& source) {
  const Op op(name, {input, index, source});
  check_integers(op, index);
  Shape shape = array_of(input).shape;
  const int axis = wrap_axis(given_axis, shape.size());
  if (index.dim() > 1) fail_op(op, "the index has shape {}; flatten() it", index.shape());
  shape[axis] = index.numel();
  if (source.defined() && source.shape() != shape) {
    fail_op(op, "the source has shape {}, but {} slices of the input {} need {}", source.shape(),
            index.numel(), input.shape(), shape);
  }
  Shape column{index.numel()};
  while (column.size() < shape.size() - axis) column.push_back(1);
  return index.to(DType::int64).reshape(column).expand(shape);
}

// The indices of the first `count` values in order, or of all.
Tensor order(const char* name, const Tensor& input, int given_axis, bool descending,
             std::optional<int64_t> count) {
  const Op op(name, {input});
  const int axis = wrap_axis(given_axis, array_of(input).shape.size());
  const int64_t size = input.size(axis);
  if (count && (*count < 0 || *count > size)) {
    fail_op(op, "k is {}, but must be from 0 to {}, the size of axis {} of {}", *count, size, axis,
            input.shape());
  }
  const DType key = is_floating(input.dtype()) ? DType::float32 : DType::int64;
  const Tensor values = input.transpose(axis, -1).to(key).contiguous();
  Shape shape = values.shape();
  shape[-1] = count.value_or(size);
  const Tensor indices = empty(shape, DType::int64, op.device());
  if (indices.numel() > 0) {
    kernels::launch(op.device(),
                    kernels::ArgSort{acquire(values.view({-1, size})),
                                     acquire(indices.view({-1, shape[-1]})), descending});
  }
  return indices.transpose(axis, -1).contiguous();
}

}  // namespace

Tensor gather_for(const char* name, const Tensor& input, int given_axis, const Tensor& index) {
  Op op(name, {input, index});
  check_integers(op, index);
  const int axis = wrap_axis(given_axis, array_of(input).shape.size());
  op.save(index);
  Tensor output = empty(index.shape(), input.dtype(), op.device());
  const kernels::Gather kernel{corner(op, "input", input, index, axis),
                               acquire(index.to(DType::int64)), acquire(output), axis, name};
  if (index.numel() > 0) kernels::launch(op.device(), kernel);
  return op.finish(std::move(output), [axis](Backward& b) {
    const Tensor grad = b.grad();
    const Tensor nothing = constant(b.input_shape(0), 0, b.grad_dtype(0), grad.device());
    b.set_grad(0, scatter_add(nothing, axis, b.saved(0), grad));
  });
}

Tensor gather(const Tensor& input, int axis, const Tensor& index) {
  return gather_for("gather", input, axis, index);
}

Tensor scatter(const Tensor& input, int axis, const Tensor& index, const Tensor& source) {
  return scatter_for("scatter", input, axis, index, source, false);
}

Tensor scatter(const Tensor& input, int axis, const Tensor& index, double value) {
  return scatter(input, axis, index, constant(index.shape(), value, input.dtype(), input.device()));
}

Tensor scatter_add(const Tensor& input, int axis, const Tensor& index, const Tensor& source) {
  return scatter_for("scatter_add", input, axis, index, source, true);
}

Tensor index_select(const Tensor& input, int axis, const Tensor& index) {
  return gather_for("index_select", input, axis,
                    slice_index("index_select", input, axis, index, {}));
}

Tensor index_add(const Tensor& input, int axis, const Tensor& index, const Tensor& source) {
  const Tensor elements = slice_index("index_add", input, axis, index, source);
  return scatter_for("index_add", input, axis, elements, source, true);
}

Tensor nonzero(const Tensor& input) {
  const Op op("nonzero", {input});
  const Shape& shape = input.shape();
  const std::vector<int64_t> holds = (input != 0).to_vector<int64_t>();
  std::vector<int64_t> coordinates;
  Shape place = shape;
  int64_t count = 0;
  for (int64_t element = 0; element < std::ssize(holds); ++element) {
    if (holds[element] == 0) continue;
    int64_t rest = element;
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      place[axis] = rest % shape[axis];
      rest /= shape[axis];
    }
    coordinates.insert(coordinates.end(), place.begin(), place.end());
    ++count;
  }
  return from_memory(coordinates.data(), {count, shape.size()}, DType::int64, op.device());
}

Tensor one_hot(const Tensor& index, int64_t classes) {
  const Op op("one_hot", {index});
  check_integers(op, index);
  if (classes < 1) fail_op(op, "the number of classes is {}, but must be positive", classes);
  const Tensor column = index.unsqueeze(-1);
  Shape shape = column.shape();
  shape[-1] = classes;
  return scatter_for("one_hot", constant(shape, 0, DType::int64, op.device()), -1, column,
                     constant(column.shape(), 1, DType::int64, op.device()), false);
}

Tensor argsort(const Tensor& input, int axis, bool descending) {
  return order("argsort", input, axis, descending, {});
}

Selection sort(const Tensor& input, int axis, bool descending) {
  const Tensor indices = order("sort", input, axis, descending, {});
  return {gather_for("sort", input, axis, indices), indices};
}

Selection topk(const Tensor& input, int64_t k, int axis, bool largest) {
  const Tensor indices = order("topk", input, axis, largest, k);
  return {gather_for("topk", input, axis, indices), indices};
}

}  // namespace lockstep

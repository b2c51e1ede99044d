#include "lockstep/autograd/ops/shape.hpp"

#include <algorithm>

#include "autograd/ops/axes.hpp"
#include "autograd/tape/arrays.hpp"
#include "kernels/copy/copy.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"

namespace lockstep {
namespace {

/// Both cat and stack, which gives each part an axis of size 1 first.
Tensor join(const char* name, const std::vector<Tensor>& parts, int axis, bool new_axis) {
  Op op(name, parts);
  if (parts.empty()) fail_op(op, "the list of tensors is empty; give at least one");
  axis = existing_axis(op, axis, parts[0].dim() + (new_axis ? 1 : 0));
  const auto array_for = [&](const Tensor& part) {
    Array array = array_of(part);
    if (new_axis) {
      array.shape.insert(axis, 1);
      array.strides.insert(axis, 1);
    }
    return array;
  };

  Shape shape = array_for(parts[0]).shape;
  shape[axis] = 0;
  DType dtype = DType::boolean;
  for (size_t i = 0; i < parts.size(); ++i) {
    Shape expected = parts[0].shape();
    if (!new_axis && parts[i].dim() == expected.size()) expected[axis] = parts[i].size(axis);
    if (parts[i].shape() != expected) {
      fail_op(op, "tensor {} has shape {} and tensor 0 has {}; they must agree{}", i,
              parts[i].shape(), parts[0].shape(),
              new_axis ? "" : fmt::format(" except along axis {}", axis));
    }
    shape[axis] += new_axis ? 1 : expected[axis];
    dtype = promote(dtype, parts[i].dtype());
  }

  Tensor out = empty(shape, dtype, op.device());
  Array place = array_of(out);
  for (const Tensor& part : parts) {
    const Array from = array_for(part);
    place.shape[axis] = from.shape[axis];
    if (from.numel() > 0)
      kernels::launch(op.device(), kernels::Copy{acquire(from), acquire(place)});
    place.offset += from.shape[axis] * place.strides[axis];
  }
  return op.finish(std::move(out), [axis, new_axis, count = parts.size()](Backward& b) {
    const Tensor grad = b.grad();
    int64_t start = 0;
    for (int i = 0; i < count; ++i) {
      const int64_t length = new_axis ? 1 : b.input_shape(i)[axis];
      if (b.needs_grad(i)) {
        b.set_grad(i, new_axis ? grad.select(axis, start) : grad.narrow(axis, start, length));
      }
      start += length;
    }
  });
}

/// For each element of the last two axes, the number of its diagonal.
Tensor diagonal_numbers(const char* name, const Tensor& x) {
  const Op op(name, {});
  if (x.dim() < 2) fail_op(op, "shape {} is no matrix; it needs at least two axes", x.shape());
  return arange(x.size(-1), DType::int64, x.device()) -
         arange(x.size(-2), DType::int64, x.device()).unsqueeze(1);
}

}  // namespace

Tensor cat(const std::vector<Tensor>& parts, int axis) { return join("cat", parts, axis, false); }
Tensor stack(const std::vector<Tensor>& parts, int axis) {
  return join("stack", parts, axis, true);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int axis) {
  int64_t left = x.size(existing_axis("split", axis, x.dim()));
  std::vector<Tensor> parts;
  for (int64_t size : sizes) {
    if (size < 0 || size > left) break;
    parts.push_back(x.narrow(axis, x.size(axis) - left, size));
    left -= size;
  }
  if (left != 0 || parts.size() != sizes.size()) {
    fail_op(Op("split", {}), "the sizes must not be negative and must add up to {}, axis {} of {}",
            x.size(axis), axis, x.shape());
  }
  return parts;
}

std::vector<Tensor> split(const Tensor& x, int64_t size, int axis) {
  const int64_t extent = x.size(existing_axis("split", axis, x.dim()));
  if (size < 1) fail_op(Op("split", {}), "the size of a part is {}, but must be positive", size);
  std::vector<int64_t> sizes(extent / size, size);
  if (extent % size != 0 || extent == 0) sizes.push_back(extent % size);
  return split(x, sizes, axis);
}

std::vector<Tensor> chunk(const Tensor& x, int64_t count, int axis) {
  const int64_t extent = x.size(existing_axis("chunk", axis, x.dim()));
  if (count < 1) fail_op(Op("chunk", {}), "the count of parts is {}, but must be positive", count);
  if (extent == 0) return split(x, std::vector<int64_t>(count), axis);
  return split(x, (extent - 1) / count + 1, axis);
}

std::vector<Tensor> unbind(const Tensor& x, int axis) {
  std::vector<Tensor> parts(x.size(existing_axis("unbind", axis, x.dim())));
  for (int64_t i = 0; Tensor & part : parts) part = x.select(axis, i++);
  return parts;
}

Tensor repeat(const Tensor& x, const Shape& counts) {
  if (counts.size() < x.dim() || std::ranges::any_of(counts, [](int64_t n) { return n < 0; })) {
    fail_op(Op("repeat", {}), "{} must hold a count of 0 or more for each axis of shape {}", counts,
            x.shape());
  }
  Shape shape = x.shape();
  while (shape.size() < counts.size()) shape.insert(0, 1);
  // One axis at a time, since all at once could take more axes than a tensor has.
  Tensor tiled = x;
  for (int axis = counts.size() - 1; axis >= 0; --axis) {
    if (counts[axis] == 1) continue;
    const int64_t outer = Shape(shape.begin(), shape.begin() + axis).numel();
    const int64_t inner = Shape(shape.begin() + axis, shape.end()).numel();
    tiled = tiled.reshape({outer, 1, inner}).expand({outer, counts[axis], inner}).clone();
    shape[axis] *= counts[axis];
  }
  return (tiled.is_same(x) ? x.clone() : tiled).reshape(shape);
}

Tensor flip(const Tensor& x, const Shape& list) {
  Op op("flip", {x});
  const AxisSet axes(op, list, x.dim());
  Array reversed = array_of(x);
  for (int axis = 0; axis < x.dim() && x.numel() > 0; ++axis) {
    if (!axes.contains(axis)) continue;
    reversed.offset += (reversed.shape[axis] - 1) * reversed.strides[axis];
    reversed.strides[axis] *= -1;
  }
  Tensor out = empty_like(x);
  kernels::launch(op.device(), kernels::Copy{acquire(reversed), acquire(out)});
  return op.finish(std::move(out), [list](Backward& b) { b.set_grad(0, flip(b.grad(), list)); });
}

Tensor pad(const Tensor& x, const std::vector<int64_t>& widths, double value) {
  Op op("pad", {x});
  const int padded_axes = static_cast<int>(widths.size() / 2);
  if (widths.size() % 2 != 0 || padded_axes > x.dim()) {
    fail_op(op, "{} widths do not suit shape {}: give two for each of its last axes", widths.size(),
            x.shape());
  }
  Shape shape = x.shape();
  Tensor kept = x;
  for (int i = 0; i < padded_axes; ++i) {
    const int axis = -1 - i;
    const int64_t cut_before = std::max<int64_t>(-widths[2 * i], 0);
    const int64_t length = shape[axis] - cut_before + std::min<int64_t>(widths[2 * i + 1], 0);
    if (length < 0) {
      fail_op(op, "the widths {} and {} cut more than axis {} of shape {} holds", widths[2 * i],
              widths[2 * i + 1], axis, x.shape());
    }
    kept = kept.narrow(axis, cut_before, length);
    shape[axis] += widths[2 * i] + widths[2 * i + 1];
  }
  Tensor out = full(shape, value, x.dtype(), op.device());
  Array place = array_of(out);
  place.shape = kept.shape();
  for (int i = 0; i < padded_axes; ++i) {
    place.offset += std::max<int64_t>(widths[2 * i], 0) * place.strides[-1 - i];
  }
  if (kept.numel() > 0) kernels::launch(op.device(), kernels::Copy{acquire(kept), acquire(place)});
  return op.finish(std::move(out), [widths](Backward& b) {
    std::vector<int64_t> opposite = widths;
    for (int64_t& width : opposite) width = -width;
    b.set_grad(0, pad(b.grad(), opposite));
  });
}

Tensor tril(const Tensor& x, int64_t diagonal) {
  return masked_fill(x, diagonal_numbers("tril", x) > diagonal, 0);
}

Tensor triu(const Tensor& x, int64_t diagonal) {
  return masked_fill(x, diagonal_numbers("triu", x) < diagonal, 0);
}

}  // namespace lockstep

#include "kernels/indexing/indexing.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/fail.hpp"
#include "runtime/threads/parallel.hpp"

namespace lockstep::kernels {
namespace {

/// `direct` has the shape of `index`, and `indexed` is addressed through it.
struct Operands {
  const View& indexed;
  const View& index;
  const View& direct;
  int axis;
  const char* op;
};

/// An offset or a stride in each of the operands.
struct Place {
  int64_t indexed = 0;
  int64_t index = 0;
  int64_t direct = 0;

  Place moved(const Place& step, int64_t count) const {
    return {indexed + step.indexed * count, index + step.index * count,
            direct + step.direct * count};
  }
};

Place step_along(const Operands& k, int axis) {
  return {axis == k.axis ? 0 : k.indexed.strides[axis], k.index.strides[axis],
          k.direct.strides[axis]};
}

// Calls move(indexed element, direct element). Indices meet only along the axis, so threads split
// the other axes, and each walks the indexed one in order.
template <class T, class Move>
void walk(const Operands& k, const Move& move) {
  constexpr int64_t kWidth = 256;
  const Shape& shape = k.index.shape;
  const int last = shape.size() - 1;
  const int64_t length = shape[k.axis];
  const int64_t inner = k.axis == last ? 1 : shape[last];
  const int64_t strips = (inner + kWidth - 1) / kWidth;
  const int64_t grain = 16384 / (length * std::min(inner, kWidth));
  parallel_for(shape.numel() / length / inner * strips, grain, [&](int64_t begin, int64_t end) {
    const Place along = step_along(k, k.axis);
    const Place across = step_along(k, last);
    const int64_t size = k.indexed.shape[k.axis];
    const int64_t stride = k.indexed.strides[k.axis];
    T* indexed = k.indexed.data<T>();
    T* direct = k.direct.data<T>();
    const auto checked = [&, index = k.index.data<int64_t>()](int64_t offset) {
      if (index[offset] < 0 || index[offset] >= size) {
        fail("{}: the index {} is out of range for axis {}, whose size is {}; indices count from 0",
             k.op, index[offset], k.axis, size);
      }
      return index[offset] * stride;
    };
    for (int64_t item = begin; item < end; ++item) {
      const int64_t width = std::min(kWidth, inner - item % strips * kWidth);
      Place start = Place().moved(across, item % strips * kWidth);
      int64_t rest = item / strips;
      for (int axis = last - 1; axis >= 0; --axis) {
        if (axis == k.axis) continue;
        start = start.moved(step_along(k, axis), rest % shape[axis]);
        rest /= shape[axis];
      }
      for (int64_t j = 0; j < length; ++j) {
        Place at = start.moved(along, j);
        int64_t i = 0;
        if (across.index == 0 && across.indexed == 1 && across.direct == 1) {
          // Whole slices: runs of a fixed length, which the compiler turns into vectors.
          constexpr int kRun = 8;
          T* slice = indexed + at.indexed + checked(at.index);
          for (; i + kRun <= width; i += kRun) {
#ifndef __clang__
#pragma GCC ivdep
#endif
            for (int r = 0; r < kRun; ++r) move(slice[i + r], direct[at.direct + i + r]);
          }
        }
        for (at = at.moved(across, i); i < width; ++i, at = at.moved(across, 1)) {
          move(indexed[at.indexed + checked(at.index)], direct[at.direct]);
        }
      }
    }
  });
}

template <class Move>
void walk_any_type(const Operands& k, const Move& move) {
  switch (element_size(k.direct.dtype)) {
    case 1:
      return walk<uint8_t>(k, move);
    case 2:
      return walk<uint16_t>(k, move);
    case 4:
      return walk<uint32_t>(k, move);
    default:
      return walk<uint64_t>(k, move);
  }
}

void gather(const Gather& k, Stream&) {
  walk_any_type({k.source, k.index, k.output, k.axis, k.op},
                [](auto& from, auto& to) { to = from; });
}

void scatter(const Scatter& k, Stream&) {
  const Operands operands{k.target, k.index, k.source, k.axis, k.op};
  if (!k.add) return walk_any_type(operands, [](auto& to, auto& from) { to = from; });
  const auto add = [](auto& to, auto& from) { to += from; };
  if (k.target.dtype == DType::float32) return walk<float>(operands, add);
  walk<uint64_t>(operands, add);
}

bool is_less(int64_t a, int64_t b) { return a < b; }
bool is_less(float a, float b) { return a < b || (std::isnan(b) && !std::isnan(a)); }

// Ties go by position, so the order is total and any algorithm finds the same one.
template <class T>
void order_row(const T* values, int64_t columns, bool descending, int64_t* first, int64_t* last) {
  const auto before = [=](int64_t i, int64_t j) {
    if (is_less(values[i], values[j])) return !descending;
    return is_less(values[j], values[i]) ? descending : i < j;
  };
  std::iota(first, last, 0);
  if (last - first < columns) std::make_heap(first, last, before);
  for (int64_t column = last - first; column < columns; ++column) {
    if (!before(column, *first)) continue;
    std::pop_heap(first, last, before);
    last[-1] = column;
    std::push_heap(first, last, before);
  }
  std::sort(first, last, before);
}

void argsort(const ArgSort& k, Stream&) {
  const int64_t columns = k.values.shape[1];
  const int64_t count = k.indices.shape[1];
  parallel_for(k.values.shape[0], 2048 / columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      int64_t* first = k.indices.data<int64_t>() + row * count;
      if (k.values.dtype == DType::float32) {
        order_row(k.values.data<float>() + row * columns, columns, k.descending, first,
                  first + count);
      } else {
        order_row(k.values.data<int64_t>() + row * columns, columns, k.descending, first,
                  first + count);
      }
    }
  });
}

const Register<Gather> registered_gather(Device::cpu, gather);
const Register<Scatter> registered_scatter(Device::cpu, scatter);
const Register<ArgSort> registered_argsort(Device::cpu, argsort);

}  // namespace
}  // namespace lockstep::kernels

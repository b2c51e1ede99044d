#include "kernels/copy/copy.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "kernels/simd/elements.hpp"
#include "runtime/threads/parallel.hpp"

namespace lockstep::kernels::cpu {
namespace {

/// A size, and a stride on each side in elements.
struct Axis {
  int64_t size;
  int64_t from;
  int64_t to;
};

/// The axes of a copy in the order of the destination's memory, innermost first, and merged.
struct Plan {
  Axis axes[Shape::kMaxDims];
  int count = 0;

  Plan(const View& from, const View& to) {
    for (int axis = to.dim() - 1; axis >= 0; --axis) {
      if (to.shape[axis] == 1) continue;
      int place = count++;
      for (; place > 0 && std::abs(axes[place - 1].to) > std::abs(to.strides[axis]); --place) {
        axes[place] = axes[place - 1];
      }
      axes[place] = {to.shape[axis], from.strides[axis], to.strides[axis]};
    }
    int merged = std::min(count, 1);
    for (int i = 1; i < count; ++i) {
      Axis& inner = axes[merged - 1];
      if (axes[i].from == inner.from * inner.size && axes[i].to == inner.to * inner.size) {
        inner.size *= axes[i].size;
      } else {
        axes[merged++] = axes[i];
      }
    }
    for (count = merged; count < 2; ++count) axes[count] = {1, 1, 1};
  }

  /// Where the source is dense along another axis than the destination, makes that the second.
  bool arrange_transpose() {
    if (axes[0].from == 0 || axes[0].from == 1) return false;
    for (int i = 1; i < count; ++i) {
      if (axes[i].from != 1 || axes[i].size == 1) continue;
      std::swap(axes[1], axes[i]);
      return true;
    }
    return false;
  }
};

template <class Word>
void move_tile(const void* source, void* destination, Axis rows, Axis columns) {
  for (int64_t row = 0; row < rows.size; ++row) {
    const Word* from = static_cast<const Word*>(source) + row * rows.from;
    Word* to = static_cast<Word*>(destination) + row * rows.to;
    if (columns.from == 1 && columns.to == 1) {
      std::memmove(to, from, columns.size * sizeof(Word));
    } else if (columns.from == 0 && columns.to == 1) {
      constexpr int kGroup = 64 / sizeof(Word);
      const Word value = *from;
      int64_t i = 0;
      for (; i + kGroup <= columns.size; i += kGroup) std::fill_n(to + i, kGroup, value);
      std::fill(to + i, to + columns.size, value);
    } else {
      for (int64_t i = 0; i < columns.size; ++i) to[i * columns.to] = from[i * columns.from];
    }
  }
}

/// A tile that is dense along rows in the source and along columns in the destination.
void transpose_tile(const float* from, float* to, Axis rows, Axis columns) {
  using Quad = float __attribute__((vector_size(16)));
  const int64_t whole_rows = rows.size / 4 * 4;
  const int64_t whole_columns = columns.size / 4 * 4;
  for (int64_t row = 0; row < whole_rows; row += 4) {
    for (int64_t column = 0; column < whole_columns; column += 4) {
      const auto in = [&](int i) -> Quad {
        Quad value;
        std::memcpy(&value, from + (column + i) * columns.from + row, sizeof(value));
        return value;
      };
      const auto out = [&](int i, Quad value) {
        std::memcpy(to + (row + i) * rows.to + column, &value, sizeof(value));
      };
      const Quad low01 = __builtin_shufflevector(in(0), in(1), 0, 4, 1, 5);
      const Quad high01 = __builtin_shufflevector(in(0), in(1), 2, 6, 3, 7);
      const Quad low23 = __builtin_shufflevector(in(2), in(3), 0, 4, 1, 5);
      const Quad high23 = __builtin_shufflevector(in(2), in(3), 2, 6, 3, 7);
      out(0, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
      out(1, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
      out(2, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
      out(3, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
    }
  }
  if (whole_columns < columns.size) {
    move_tile<float>(from + whole_columns * columns.from, to + whole_columns,
                     {whole_rows, 1, rows.to}, {columns.size - whole_columns, columns.from, 1});
  }
  if (whole_rows < rows.size) {
    move_tile<float>(from + whole_rows, to + whole_rows * rows.to,
                     {rows.size - whole_rows, 1, rows.to}, columns);
  }
}

template <class Through>
void convert_tile(const std::byte* from, DType from_type, std::byte* to, DType to_type, Axis rows,
                  Axis columns) {
  Through buffer[kElementBlock];
  for (int64_t row = 0; row < rows.size; ++row) {
    const std::byte* source = from + row * rows.from * element_size(from_type);
    std::byte* destination = to + row * rows.to * element_size(to_type);
    if (to_type == DType::float32 && columns.to == 1) {
      read_run(source, from_type, columns.from, columns.size,
               reinterpret_cast<float*>(destination));
    } else if (from_type == DType::float32 && columns.from == 1) {
      write_run(reinterpret_cast<const float*>(source), columns.size, destination, to_type,
                columns.to);
    } else {
      read_run(source, from_type, columns.from, columns.size, buffer);
      write_run(buffer, columns.size, destination, to_type, columns.to);
    }
  }
}

void copy_tile(const std::byte* from, DType from_type, std::byte* to, DType to_type, Axis rows,
               Axis columns) {
  if (from_type != to_type) {
    const bool floating = is_floating(from_type) || is_floating(to_type);
    return (floating ? convert_tile<float> : convert_tile<int64_t>)(from, from_type, to, to_type,
                                                                    rows, columns);
  }
  switch (to_type) {
    case DType::float32:
      if (rows.size >= 4 && rows.from == 1 && columns.from > 1 && columns.to == 1) {
        return transpose_tile(reinterpret_cast<const float*>(from), reinterpret_cast<float*>(to),
                              rows, columns);
      }
      return move_tile<float>(from, to, rows, columns);
    case DType::int64:
      return move_tile<int64_t>(from, to, rows, columns);
    case DType::int32:
      return move_tile<int32_t>(from, to, rows, columns);
    case DType::float16:
    case DType::bfloat16:
      return move_tile<uint16_t>(from, to, rows, columns);
    case DType::boolean:
    case DType::uint8:
      return move_tile<uint8_t>(from, to, rows, columns);
  }
}

void copy_views(const View& from, const View& to) {
  const int64_t elements = to.numel();
  if (elements == 0) return;
  Plan plan(from, to);
  const Axis& columns = plan.axes[0];
  const Axis& rows = plan.axes[1];
  if (plan.count == 2 && elements <= kElementBlock) {
    return copy_tile(from.data<std::byte>(), from.dtype, to.data<std::byte>(), to.dtype, rows,
                     columns);
  }

  constexpr int64_t kTransposeSide = 32;
  const bool transposes = plan.arrange_transpose();
  const int64_t longest = from.dtype == to.dtype ? kElementGrain : kElementBlock;
  const int64_t width = std::min(columns.size, transposes ? kTransposeSide : longest);
  const int64_t height = std::clamp<int64_t>(kElementBlock / width, 1, rows.size);
  const int64_t across = (columns.size + width - 1) / width;
  const int64_t down = (rows.size + height - 1) / height;
  const int64_t tiles = elements / (rows.size * columns.size) * across * down;

  parallel_for(tiles, 2 * kElementGrain / (width * height), [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t column = tile % across * width;
      const int64_t row = tile / across % down * height;
      int64_t from_offset = row * rows.from + column * columns.from;
      int64_t to_offset = row * rows.to + column * columns.to;
      int64_t outer = tile / across / down;
      for (int i = 2; i < plan.count; outer /= plan.axes[i++].size) {
        from_offset += outer % plan.axes[i].size * plan.axes[i].from;
        to_offset += outer % plan.axes[i].size * plan.axes[i].to;
      }
      copy_tile(from.data<std::byte>() + from_offset * element_size(from.dtype), from.dtype,
                to.data<std::byte>() + to_offset * element_size(to.dtype), to.dtype,
                {std::min(height, rows.size - row), rows.from, rows.to},
                {std::min(width, columns.size - column), columns.from, columns.to});
    }
  });
}

void copy(const Copy& kernel, Stream&) { copy_views(kernel.from, kernel.to); }

void fill(const Fill& kernel, Stream&) {
  const View& to = kernel.to;
  alignas(int64_t) std::byte element[sizeof(int64_t)];
  const double value = kernel.value;
  if (!is_floating(to.dtype) && to.dtype != DType::boolean && std::abs(value) < 0x1p63) {
    const auto whole = static_cast<int64_t>(value);
    write_run(&whole, 1, element, to.dtype, 1);
  } else {
    const auto real = static_cast<float>(value);
    write_run(&real, 1, element, to.dtype, 1);
  }
  View from{element, to.shape, to.shape, to.dtype};
  std::fill(from.strides.begin(), from.strides.end(), 0);
  copy_views(from, to);
}

const Register<Copy> registered_copy(Device::cpu, copy);
const Register<Fill> registered_fill(Device::cpu, fill);

}  // namespace
}  // namespace lockstep::kernels::cpu

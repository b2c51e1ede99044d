// One thread's matrix product. A block of `b` is packed to stay in the second-level cache, and
// strips of `a` pass over it, so that `a` and `out` are walked once a block, in address order.
#include "kernels/matmul/cpu/gemm_serial.hpp"

#include <cstring>

#include "kernels/matmul/cpu/gemm_pairs.hpp"
#include "kernels/matmul/cpu/gemm_stealing.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/cpu/gemm_serial.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/cpu/gemm_pack-inl.hpp"
#include "kernels/matmul/cpu/gemm_tile-inl.hpp"
#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace {

using cpu::even_piece;
using cpu::Gemm;
using cpu::kStripRows;
using cpu::Lookahead;
using cpu::Matrix;
using cpu::PairKernels;
using cpu::StealableRows;
using cpu::Strip;

constexpr int64_t kMostColumns = 1024;
constexpr int64_t kTileGap = 8;  // steps
constexpr int64_t kMostBufferedRows = 1026;
// Under half of the second-level cache that CPUs with such vectors usually have.
constexpr int64_t kBlockFloats = (kLanes >= 16 ? 384 : 192) * 1024 / sizeof(float);

constexpr int64_t round_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

bool is_float32(const Matrix& matrix) { return matrix.dtype == DType::float32; }

struct Buffers {
  float* a;
  float* b;
  float* bias;
  float* row;
  float* last_sums;          // of one row of tiles, on their way to 16-bit outputs
  const PairKernels* pairs;  // null if `a` and `b` hold fp32
};

/// Counts the passes over the rows, one for each block of `b`.
struct Passes {
  StealableRows* stealable;  // optional
  int64_t first;             // another thread has made those before
  int64_t current = 0;

  int64_t rows_left(const Gemm& g, int64_t claimed) const {
    return stealable != nullptr ? stealable->claim(current, claimed) : g.m;
  }
};

/// Turns one row of finished sums into outputs.
void finish_row(const Gemm& g, int64_t row, float* sums, float* buffer) {
  const Matrix out = g.out.from(row, 0);
  const Matrix aux = g.aux.from(row, 0);
  float* result = is_float32(out) ? out.floats() : sums;
  if (g.epilogue == Epilogue::gelu) {
    if (aux && aux.data != sums) from_floats(sums, aux.data, aux.dtype, g.n);
    for_each_vector(g.n, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      store(gelu_tanh(load(sums + i, lanes)), result + i, lanes);
    });
  } else if (g.epilogue == Epilogue::gelu_grad) {
    if (!is_float32(aux)) read_floats(aux, g.n, buffer);
    const float* inputs = is_float32(aux) ? aux.floats() : buffer;
    for_each_vector(g.n, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
      store(load(sums + i, lanes) * gelu_tanh_derivative(load(inputs + i, lanes)), result + i,
            lanes);
    });
  }
  if (result != out.data) from_floats(result, out.data, out.dtype, g.n);
}

/// For an fp32 strip whose columns are dense.
void add_row_sums(const Matrix strip, int64_t rows, int64_t depth, bool first, float* sums) {
  constexpr int kVectors = kStripRows / kLanes;
  Floats partial[kVectors];
  for (Floats& sum : partial) sum = splat(0);
  if (rows == kStripRows) {
    for (int64_t step = 0; step < depth; ++step) {
      const float* column = strip.floats() + step * strip.column_stride;
#pragma GCC unroll 6
      for (int v = 0; v < kVectors; ++v) partial[v] += load(column + v * kLanes);
    }
  }
  for_each_vector(rows, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
    Floats sum = partial[i / kLanes];
    for (int64_t step = 0; rows < kStripRows && step < depth; ++step) {
      sum += load(strip.floats() + step * strip.column_stride + i, lanes);
    }
    store(first ? sum : sum + load(sums + i, lanes), sums + i, lanes);
  });
}

/// Gives each tile of a whole strip with dense columns its own run of memory. It moves 8 elements
/// for a tile's 6, which takes fewer instructions, and so leaves a gap after each run.
template <class Element>
Strip pack_tiles(const Matrix& strip, int64_t depth, float* buffer) {
  constexpr int64_t kTiles = kStripRows / kTileRows;
  constexpr int64_t kMoved = 8;
  const int64_t stride = strip.column_stride;
  const int64_t run = (depth + kTileGap) * kTileRows;
  const auto* column = static_cast<const Element*>(strip.data);
  for (int64_t step = 0; step < depth; ++step, column += stride) {
    cpu::prefetch_lines<3>(column + 8 * stride, sizeof(Element));
    float* to = buffer + step * kTileRows;
#pragma GCC unroll 8
    for (int64_t tile = 0; tile + 1 < kTiles; ++tile) {
#pragma GCC unroll 2
      for (int64_t i = 0; i < kMoved; i += kLanes)
        store(load(column + tile * kTileRows + i), to + tile * run + i);
    }
    // Nothing may be read past the strip.
    float last[std::max(kMoved, kLanes)];
#pragma GCC unroll 2
    for (int64_t i = 0; i < kMoved; i += kLanes)
      store(load(column + kStripRows - kMoved + i), last + i);
    std::memcpy(to + (kTiles - 1) * run, last + kMoved - kTileRows, kTileRows * sizeof(float));
  }
  return {{buffer, 1, kTileRows}, depth + kTileGap};
}

/// A strip of bf16 with dense rows, which the tiles before have fetched.
Strip widen_rows(const Matrix& strip, int64_t rows, int64_t depth, float* buffer) {
  const auto* from = static_cast<const BFloat16*>(strip.data);
  float* to = buffer;
  for (int64_t row = 0; row < rows; ++row, from += strip.row_stride, to += depth) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < depth; i += kLanes) store(load(from + i), to + i);
  }
  return {{buffer, depth, 1}, depth};
}

/// The strip stays where it lies if the cache can hold it there.
Strip prepare_strip(const Gemm& g, int64_t row, int64_t rows, int64_t start, int64_t depth,
                    float* buffer) {
  Matrix a = g.a.from(row, start);
  if (a.column_stride == 1 && g.row_sums == nullptr) {
    if (is_float32(a)) return {a, a.row_stride};
    if (a.dtype == DType::bfloat16 && depth % kLanes == 0)
      return widen_rows(a, rows, depth, buffer);
    const Panels strip{buffer, rows, round_up(depth, kLanes)};
    pack(a, depth, strip);
    return {{buffer, strip.width, 1}, strip.width};
  }
  const bool packs_tiles = kIsTileNarrow && rows == kStripRows && g.n > 2 * kTileColumns;
  if (packs_tiles && a.dtype == DType::bfloat16 && a.row_stride == 1 && g.row_sums == nullptr) {
    return pack_tiles<BFloat16>(a, depth, buffer);
  }
  constexpr int64_t kConflictingStride = 1024;  // its multiples reach few of the cache's sets
  const bool conflicts = !packs_tiles && a.column_stride % kConflictingStride == 0;
  if (!is_float32(a) || a.row_stride != 1 || conflicts) {
    pack(a.t(), rows, {buffer, depth, kStripRows});
    a = {buffer, 1, kStripRows};
  }
  if (g.row_sums != nullptr) add_row_sums(a, rows, depth, start == 0, g.row_sums + row);
  return packs_tiles ? pack_tiles<float>(a, depth, buffer + depth * kStripRows) : Strip{a, 1};
}

/// Packing does not pay for a block that is used once, or is small and dense already.
bool reads_b_in_place(const Gemm& g, int64_t depth) {
  constexpr int64_t kSmallFloats = 8192;
  return is_float32(g.b) && g.b.column_stride == 1 && g.n % kLanes == 0 &&
         (g.m <= kTileRows || depth * g.b.row_stride <= kSmallFloats);
}

/// The strip in pairs. Row sums are a by-product of widening it.
Strip prepare_pairs(const Gemm& g, int64_t row, int64_t rows, int64_t start, int64_t depth,
                    const Buffers& buffers) {
  if (g.row_sums != nullptr) prepare_strip(g, row, rows, start, depth, buffers.a);
  return buffers.pairs->pack_a(g.a.from(row, start), rows, depth, buffers.a);
}

HWY_INLINE void run_pair_tile(const PairKernels& pairs, Tile& tile, int64_t rows, int64_t columns) {
  const TileFunction multiply =
      pairs.tile_function(rows, cpu::ceil_div(columns, PairKernels::kLanes));
  if (columns % PairKernels::kLanes == 0) return multiply(tile);
  run_through_buffer(multiply, tile, rows, columns);
}

/// Runs `tile`, which stands at column 0, across all columns. Column j of `b` is at j × `b_offset`.
HWY_INLINE void run_row_of_tiles(Tile& tile, int64_t rows, int64_t columns, const float* b,
                                 int64_t b_offset, int64_t used_after_size,
                                 const PairKernels* pairs) {
  const FlushSubnormals flush(tile.flushes && (kFlushesByMode || pairs != nullptr));
  const int64_t width = pairs != nullptr ? PairKernels::kColumns : kTileColumns;
  for (int64_t column = 0; column < columns; column += width) {
    if (column > 0) {
      tile.out += width;
      if (tile.addend != nullptr) tile.addend += width;
      if (tile.bias != nullptr) tile.bias += width;
      if (tile.used_after != nullptr) tile.used_after += width * used_after_size;
    }
    tile.b = b + column * b_offset;
    if (pairs != nullptr) {
      run_pair_tile(*pairs, tile, rows, std::min(width, columns - column));
    } else {
      run_tile(tile, rows, std::min(width, columns - column));
    }
  }
}

/// Adds the terms [start, start + depth) to `sums`, and finishes the outputs after the last.
void multiply_block(const Gemm& g, int64_t start, int64_t depth, const Matrix& sums,
                    const Buffers& buffers, const Passes& passes, const Lookahead& next_b) {
  int64_t m = passes.rows_left(g, kStripRows);
  const PairKernels* pairs = buffers.pairs;
  const Matrix b = g.b.from(start, 0);
  const bool in_place = reads_b_in_place(g, depth);
  if (pairs != nullptr) {
    pairs->pack_b(b, depth, g.n, buffers.b);
  } else if (!in_place) {
    pack(b, g.n, {buffers.b, depth, kTileColumns});
  }
  const int64_t b_offset = in_place ? 1 : pairs != nullptr ? PairKernels::floats_for(depth) : depth;
  const bool is_last = start + depth == g.k;
  const bool narrows = is_last && !is_float32(g.out);
  const bool finishes = narrows || (is_last && g.epilogue != Epilogue::none);
  const Matrix& addend = start > 0 ? sums : g.addend;
  const bool widens_addend = addend && !is_float32(addend);

  const Matrix& epilogue_operand = g.epilogue == Epilogue::gelu_grad ? g.aux : g.out;
  const Matrix& other = finishes ? epilogue_operand : addend;
  const Matrix used_after = narrows || other.data != sums.data ? other : Matrix();

  Tile tile{.depth = pairs != nullptr ? cpu::ceil_div(depth, 2) : depth,
            .b_step = in_place ? b.row_stride : kTileColumns,
            .out_stride = sums.row_stride,
            .addend_stride = widens_addend ? sums.row_stride : addend.row_stride,
            .alpha = g.alpha,
            .flushes = cpu::flushes_subnormals(g),
            .used_after_stride = used_after.row_stride * element_size(used_after.dtype)};
  const int64_t last_strips = std::max<int64_t>(m / kStripRows - 2, 0) * kStripRows;
  for (int64_t first = 0; first < m;
       first += kStripRows, m = passes.rows_left(g, first + kStripRows)) {
    const int64_t end = std::min(m, first + kStripRows);
    const auto [a, row_offset] =
        pairs != nullptr ? prepare_pairs(g, first, end - first, start, depth, buffers)
                         : prepare_strip(g, first, end - first, start, depth, buffers.a);
    tile.a_row_stride = a.row_stride;
    tile.a_step = a.column_stride;
    if (end < m) tile.next_a = {g.a.from(end, start), std::min(kStripRows, m - end), depth};
    if (first == last_strips) tile.next_b = next_b;
    for (int64_t row = first, rows = 0; row < end; row += rows) {
      // A tile of one or two rows would wait on its own sums, so the last two share evenly.
      const int64_t left = end - row;
      rows = left <= kTileRows ? left : left <= kTileRows + 2 ? 4 : kTileRows;
      float* out = narrows ? buffers.last_sums : sums.floats() + row * sums.row_stride;
      for (int64_t i = 0; widens_addend && i < rows; ++i) {
        read_floats(addend.from(row + i, 0), g.n, out + i * sums.row_stride);
      }
      tile.a = a.floats() + (row - first) * row_offset;
      tile.out = out;
      tile.addend = widens_addend ? out : addend.from(row, 0).floats();
      tile.bias = start == 0 && g.bias ? buffers.bias : nullptr;
      tile.used_after = static_cast<const std::byte*>(used_after.from(row, 0).data);
      run_row_of_tiles(tile, rows, g.n, in_place ? b.floats() : buffers.b, b_offset,
                       element_size(used_after.dtype), pairs);
      for (int64_t i = 0; finishes && i < rows; ++i) {
        finish_row(g, row + i, out + i * sums.row_stride, buffers.row);
      }
    }
  }
}

/// A product of few enough columns for one block. `spare` holds the sums if no output can.
void multiply_columns(const Gemm& g, int64_t depth, const Matrix& spare, const Buffers& buffers,
                      Passes& passes, const Lookahead& next_columns) {
  const bool keeps_sums = g.epilogue == Epilogue::gelu && g.aux && is_float32(g.aux);
  const Matrix& sums = !is_float32(g.out) ? spare : keeps_sums ? g.aux : g.out;
  if (g.bias) {
    std::fill_n(buffers.bias + g.n / 16 * 16, 16, 0.0F);
    read_floats(g.bias, g.n, buffers.bias);
  }
  int64_t start = 0;
  do {
    const int64_t next = start + depth;
    const Lookahead next_b =
        next < g.k ? Lookahead(g.b.from(next, 0), std::min(depth, g.k - next), g.n) : next_columns;
    if (passes.current >= passes.first) {
      multiply_block(g, start, std::min(depth, g.k - start), sums, buffers, passes, next_b);
    }
    ++passes.current;
    start = next;
  } while (start < g.k);
}

const PairKernels* pair_kernels_for(const Gemm& g) {
  const auto is_dense = [](const Matrix& x) { return x.row_stride == 1 || x.column_stride == 1; };
  return cpu::flushes_subnormals(g) && is_dense(g.a) && is_dense(g.b) ? cpu::pair_kernels()
                                                                      : nullptr;
}

}  // namespace

void add_to_floats(const float* from, float* to, int64_t count, bool flushes) {
  const Floats least = splat(flushes ? FLT_MIN : 0);
  for_each_vector(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
    const Floats sum = load(to + i, lanes) + load(from + i, lanes);
    store(hn::IfThenElse(hn::Abs(sum) < least, hn::And(sum, splat(-0.0F)), sum), to + i, lanes);
  });
}

void multiply_serially(const Gemm& g, StealableRows* stealable, int64_t first_pass) {
  Buffers buffers{.pairs = pair_kernels_for(g)};
  const int64_t depth = cpu::run_length(g.k);
  const int64_t height = buffers.pairs != nullptr ? PairKernels::floats_for(depth) : depth;
  const int64_t width = buffers.pairs != nullptr ? PairKernels::kColumns : kTileColumns;
  const int64_t most_columns = std::min(kMostColumns, kBlockFloats / height / width * width);
  const int64_t columns = even_piece(g.n, most_columns, width);
  const bool buffered = !is_float32(g.out) && g.k > depth;
  const int64_t rows = buffered ? even_piece(g.m, kMostBufferedRows, kTileRows) : g.m;

  constexpr int64_t kBiasFloats = kMostColumns + 16;
  const int64_t a_floats = (2 * depth + kTileGap) * kStripRows;
  const int64_t floats = height * columns + a_floats + kBiasFloats + kMostColumns +
                         (kTileRows + (buffered ? rows : 0)) * columns;
  buffers.b =
      reinterpret_cast<float*>(thread_scratch(cpu::kGemmScratchSlot, floats * sizeof(float)));
  buffers.a = buffers.b + height * columns;
  buffers.bias = buffers.a + a_floats;
  buffers.row = buffers.bias + kBiasFloats;
  buffers.last_sums = buffers.row + kMostColumns;
  const Matrix spare{buffers.last_sums + kTileRows * columns, columns};

  const int64_t blocks = std::max<int64_t>(cpu::ceil_div(g.n, columns), 1);  // row sums need one
  const int64_t runs = std::max<int64_t>(cpu::ceil_div(g.k, depth), 1);
  for (int64_t row = 0; row < g.m; row += rows) {
    const Gemm band = cpu::part_of(g, row, std::min(rows, g.m - row), 0, g.n);
    if (stealable != nullptr) stealable->open(band, blocks * runs, buffered ? runs : 1);
    Passes passes{stealable, first_pass};
    for (int64_t column = 0; column < blocks * columns; column += columns) {
      const int64_t next = std::min(column + columns, g.n);
      const Gemm part = cpu::part_of(band, 0, band.m, column, next - column);
      const Lookahead next_columns(g.b.from(0, next), next < g.n ? std::min(depth, g.k) : 0,
                                   std::min(columns, g.n - next));
      multiply_columns(part, depth, spare, buffers, passes, next_columns);
    }
  }
  if (stealable != nullptr) stealable->close();
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {

HWY_EXPORT(add_to_floats);
HWY_EXPORT(multiply_serially);

void cpu::add_floats(const float* from, float* to, int64_t count, bool flushes) {
  HWY_DYNAMIC_DISPATCH(add_to_floats)(from, to, count, flushes);
}

void cpu::gemm_serial(const Gemm& product) {
  HWY_DYNAMIC_DISPATCH(multiply_serially)(product, nullptr, 0);
}

void cpu::gemm_stealable(const Gemm& product, StealableRows& rows, int64_t first_pass) {
  HWY_DYNAMIC_DISPATCH(multiply_serially)(product, &rows, first_pass);
}

}  // namespace lockstep::kernels
#endif

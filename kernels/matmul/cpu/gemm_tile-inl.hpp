// The innermost loop of the matrix product: one tile of sums, held in registers.
#if defined(LOCKSTEP_GEMM_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_GEMM_TILE_INL
#undef LOCKSTEP_GEMM_TILE_INL
#else
#define LOCKSTEP_GEMM_TILE_INL
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/matmul/cpu/gemm.hpp"
#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

// The sums, one row of `b` and one element of `a` must fit in 32 registers, or in 16.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes >= 16 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;
/// So little arithmetic for each element of `a` that its addresses and cache lines count.
constexpr bool kIsTileNarrow = kTileVectors == 2 && kLanes > 1;

template <int kLocality>
HWY_INLINE void prefetch_lines(const void* first, int lines) {
#pragma GCC unroll 4
  for (int line = 0; line < lines; ++line) {
    __builtin_prefetch(static_cast<const std::byte*>(first) + line * 64, 0, kLocality);
  }
}

/// A block that will be read soon. Tiles fetch it bit by bit, while they are busy multiplying.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const cpu::Matrix& block, int64_t rows, int64_t columns) {
    const bool by_rows = block.column_stride == 1;
    if (!by_rows && block.row_stride != 1) return;
    const int64_t size = element_size(block.dtype);
    run_ = static_cast<const std::byte*>(block.data);
    runs_ = by_rows ? rows : columns;
    run_bytes_ = (by_rows ? columns : rows) * size;
    stride_ = (by_rows ? block.row_stride : block.column_stride) * size;
  }

  /// Whether there was anything left to fetch.
  HWY_INLINE bool advance() {
    if (runs_ <= 0) return false;
    prefetch_lines<2>(run_ + offset_, 4);
    offset_ += 4 * 64;
    if (offset_ >= run_bytes_) {
      offset_ = 0;
      run_ += stride_;
      --runs_;
    }
    return true;
  }

 private:
  const std::byte* run_ = nullptr;
  int64_t runs_ = 0;
  int64_t run_bytes_ = 0;
  int64_t stride_ = 0;
  int64_t offset_ = 0;
};

/// out = alpha × a · b + addend + bias. `b` and `bias` are readable in whole vectors.
struct Tile {
  int64_t depth;
  const float* a;
  int64_t a_row_stride;
  int64_t a_step;
  const float* b;
  int64_t b_step;
  float* out;
  int64_t out_stride;
  const float* addend;  // optional
  int64_t addend_stride;
  const float* bias;  // optional
  float alpha;
  const float* used_after;  // the addend or another operand of the epilogue, to be fetched
  int64_t used_after_stride;
  Lookahead next_a;
  Lookahead next_b;
};

/// sum + a × b. In an unrolled loop GCC would move the sums between registers, and spill some.
template <bool kIsUnrolled>
HWY_INLINE Floats add_product(Floats sum, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (kIsUnrolled) {
    auto raw = sum.raw;
    asm("vfmadd231ps %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
    return {raw};
  }
#endif
  return hn::MulAdd(a, b, sum);
}

constexpr int kUnrolledSteps = 16;

/// A `kStep` promises that it is `a_step`, that `b` is packed, and that kUnrolledSteps divides the
/// depth. Addresses then cost next to no instructions, which counts on a core with a second thread.
template <int kRows, int kVectors, int kStep = 0>
void multiply_tile(Tile& tile) {
  Floats sums[kRows][kVectors];
  const float* rows[kRows];
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    rows[i] = tile.a + i * (kStep > 1 ? 1 : tile.a_row_stride);
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) sums[i][j] = splat(0);
  }

  constexpr int64_t kStepsPerFetch = kStep > 0 ? kUnrolledSteps : 8;
  constexpr int kLines = (kVectors * kLanes + 15) / 16;
  const float* b = tile.b;
  const int64_t a_step = kStep > 0 ? kStep : tile.a_step;
  const int64_t b_step = kStep > 0 ? kTileColumns : tile.b_step;
  const auto multiply = [&](int64_t at, const float* from) LOCKSTEP_INLINE {
    Floats right[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) right[j] = load(from + j * kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const Floats element = splat(rows[i][at]);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = add_product<(kStep > 0)>(sums[i][j], element, right[j]);
      }
    }
  };
  int64_t at = 0;
  for (int64_t done = 0; done < tile.depth; done += kStepsPerFetch) {
    if (const int64_t i = done / kStepsPerFetch; i < kRows) {
      prefetch_lines<3>(tile.out + i * tile.out_stride, kLines);
      if (tile.used_after != nullptr) {
        prefetch_lines<3>(tile.used_after + i * tile.used_after_stride, kLines);
      }
    } else if (!tile.next_a.advance()) {
      tile.next_b.advance();
    }
    if constexpr (kStep > 0) {
#pragma GCC unroll 16
      for (int step = 0; step < kUnrolledSteps; ++step) multiply(step * a_step, b + step * b_step);
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) rows[i] += kUnrolledSteps * a_step;
      b += kUnrolledSteps * b_step;
    } else {
      int64_t steps = std::min(kStepsPerFetch, tile.depth - done);
      do {
        multiply(at, b);
        __builtin_prefetch(rows[kRows - 1] + at + 6 * a_step);  // for a transposed `a`
        at += a_step;
        b += b_step;
      } while (--steps > 0);
    }
  }

  const auto each = [&](const auto& update) LOCKSTEP_INLINE {
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) update(sums[i][j], i, j * kLanes);
    }
  };
  if (const float alpha = tile.alpha; alpha != 1) {
    each([&](Floats& sum, int, int64_t) LOCKSTEP_INLINE { sum = hn::Mul(sum, splat(alpha)); });
  }
  if (const float* bias = tile.bias) {
    each([&](Floats& sum, int, int64_t j) LOCKSTEP_INLINE { sum = hn::Add(sum, load(bias + j)); });
  }
  if (const float* addend = tile.addend) {
    const int64_t stride = tile.addend_stride;
    each([&](Floats& sum, int i, int64_t j)
             LOCKSTEP_INLINE { sum = hn::Add(sum, load(addend + i * stride + j)); });
  }
  float* out = tile.out;
  const int64_t stride = tile.out_stride;
  each([&](Floats& sum, int i, int64_t j) LOCKSTEP_INLINE { store(sum, out + i * stride + j); });
}

using TileFunction = void (*)(Tile&);

template <int... kIndex>
constexpr auto make_tile_functions(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array<TileFunction, sizeof...(kIndex)>{
      multiply_tile<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

inline void run_any_tile(Tile& tile, int64_t rows, int64_t columns) {
  static constexpr auto kFunctions =
      make_tile_functions(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const TileFunction multiply = kFunctions[(rows - 1) * kTileVectors + (columns - 1) / kLanes];
  if (columns % kLanes == 0) return multiply(tile);

  // The last vector is partly outside the matrix, so the tile goes through a buffer.
  HWY_ALIGN float buffer[kTileRows][kTileColumns] = {};
  Tile padded = tile;
  padded.out = buffer[0];
  padded.out_stride = padded.addend_stride = kTileColumns;
  if (tile.addend != nullptr) {
    padded.addend = buffer[0];
    for (int64_t i = 0; i < rows; ++i) {
      std::copy_n(tile.addend + i * tile.addend_stride, columns, buffer[i]);
    }
  }
  multiply(padded);
  for (int64_t i = 0; i < rows; ++i)
    std::copy_n(buffer[i], columns, tile.out + i * tile.out_stride);
}

/// A tile of up to kTileRows × kTileColumns.
HWY_INLINE void run_tile(Tile& tile, int64_t rows, int64_t columns) {
  if constexpr (kIsTileNarrow) {
    if (rows == kTileRows && columns == kTileColumns && tile.b_step == kTileColumns &&
        tile.depth % kUnrolledSteps == 0) {
      if (tile.a_step == 1) return multiply_tile<kTileRows, kTileVectors, 1>(tile);
      if (tile.a_step == kTileRows && tile.a_row_stride == 1) {
        return multiply_tile<kTileRows, kTileVectors, kTileRows>(tile);
      }
    }
  }
  run_any_tile(tile, rows, columns);
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

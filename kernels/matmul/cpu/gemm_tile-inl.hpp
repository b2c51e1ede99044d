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

#include "kernels/matmul/cpu/gemm_tile.hpp"
#include "kernels/simd/flush.hpp"
#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

using cpu::kTileRows;
using cpu::Tile;
using cpu::TileFunction;

// The sums, one row of `b` and one element of `a` must fit in 32 registers, or in 16.
constexpr int kTileVectors = kLanes >= 16 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;
/// So little arithmetic for each element of `a` that its addresses and cache lines count.
constexpr bool kIsTileNarrow = kTileVectors == 2 && kLanes > 1;

constexpr int64_t kMostTileColumns = 64;
/// Whether FlushSubnormals makes vectors flush. Plain C++ does it by itself.
constexpr bool kFlushesByMode = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

/// A tile that flushes subnormal numbers, by the definition.
HWY_NOINLINE inline void multiply_flushed_tile(const Tile& tile, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; ++i) {
    float sums[kTileColumns] = {};
    for (int64_t k = 0; k < tile.depth; ++k) {
      const float element = tile.a[i * tile.a_row_stride + k * tile.a_step];
      for (int64_t j = 0; j < columns; ++j) {
        sums[j] = flushed_fma(element, tile.b[k * tile.b_step + j], sums[j]);
      }
    }
    for (int64_t j = 0; j < columns; ++j) {
      float sum = flushed(sums[j] * tile.alpha);
      if (tile.bias != nullptr) sum = flushed_fma(1, tile.bias[j], sum);
      if (tile.addend != nullptr)
        sum = flushed_fma(1, tile.addend[i * tile.addend_stride + j], sum);
      tile.out[i * tile.out_stride + j] = sum;
    }
  }
}

#if HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
// Arm flushes a little more than the definition does. It also says when it has flushed, which is
// seldom, and the tile is then computed again.
HWY_INLINE void forget_flushes() { asm volatile("msr fpsr, xzr" : : : "memory"); }

template <int kRows, int kVectors>
HWY_INLINE bool may_have_flushed_too_much(const Floats (&sums)[kRows][kVectors]) {
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kVectors; ++i) {
    asm volatile("" : : "w"(sums[i / kVectors][i % kVectors].raw));
  }
  constexpr uint64_t kUnderflow = 8;
  uint64_t status = 0;
  asm volatile("mrs %0, fpsr" : "=r"(status));
  return (status & kUnderflow) != 0;
}
#else
HWY_INLINE void forget_flushes() {}

template <class Sums>
HWY_INLINE bool may_have_flushed_too_much(const Sums& /*sums*/) {
  return false;
}
#endif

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
  if (tile.flushes) {
    if (!kFlushesByMode) return multiply_flushed_tile(tile, kRows, kVectors * kLanes);
    forget_flushes();
  }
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
    tile.prefetch(done / kStepsPerFetch, kRows, kLines);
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

  if (tile.flushes && may_have_flushed_too_much(sums)) {
    return multiply_flushed_tile(tile, kRows, kVectors * kLanes);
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

template <int... kIndex>
constexpr auto make_tile_functions(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array<TileFunction, sizeof...(kIndex)>{
      multiply_tile<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

/// For a tile whose last vector is partly outside the matrix.
inline void run_through_buffer(TileFunction multiply, const Tile& tile, int64_t rows,
                               int64_t columns) {
  HWY_ALIGN float buffer[kTileRows][kMostTileColumns];
  Tile padded = tile;
  padded.out = buffer[0];
  padded.out_stride = padded.addend_stride = kMostTileColumns;
  if (tile.addend != nullptr) {
    padded.addend = buffer[0];
    for (int64_t i = 0; i < rows; ++i) {
      std::fill_n(buffer[i] + (columns - 1) / 16 * 16, 16, 0.0F);
      std::copy_n(tile.addend + i * tile.addend_stride, columns, buffer[i]);
    }
  }
  multiply(padded);
  for (int64_t i = 0; i < rows; ++i)
    std::copy_n(buffer[i], columns, tile.out + i * tile.out_stride);
}

inline void run_any_tile(Tile& tile, int64_t rows, int64_t columns) {
  static constexpr auto kFunctions =
      make_tile_functions(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const TileFunction multiply = kFunctions[(rows - 1) * kTileVectors + (columns - 1) / kLanes];
  if (columns % kLanes == 0) return multiply(tile);
  run_through_buffer(multiply, tile, rows, columns);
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

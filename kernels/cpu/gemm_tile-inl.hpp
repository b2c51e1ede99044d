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

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

// The sums, one row of `b` and one element of `a` must fit in 32 registers, or in 16.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes >= 16 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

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
};

template <int kRows, int kVectors>
void multiply_tile(const Tile& tile) {
  Floats sums[kRows][kVectors];
  const float* rows[kRows];
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    rows[i] = tile.a + i * tile.a_row_stride;
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = splat(0);
      __builtin_prefetch(tile.out + i * tile.out_stride + j * kLanes, 1);
    }
  }

  const float* b = tile.b;
  const int64_t a_step = tile.a_step;
  const int64_t b_step = tile.b_step;
  int64_t at = 0;
  for (int64_t left = tile.depth; left > 0; --left, at += a_step, b += b_step) {
    Floats right[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) right[j] = load(b + j * kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const Floats element = splat(rows[i][at]);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(element, right[j], sums[i][j]);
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
    each([&](Floats& sum, int i, int64_t j) LOCKSTEP_INLINE {
      sum = hn::Add(sum, load(addend + i * stride + j));
    });
  }
  float* out = tile.out;
  const int64_t stride = tile.out_stride;
  each([&](Floats& sum, int i, int64_t j) LOCKSTEP_INLINE { store(sum, out + i * stride + j); });
}

using TileFunction = void (*)(const Tile&);

template <int... kIndex>
constexpr auto make_tile_functions(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array<TileFunction, sizeof...(kIndex)>{
      multiply_tile<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

/// A tile of up to kTileRows × kTileColumns.
inline void run_tile(const Tile& tile, int64_t rows, int64_t columns) {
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
  for (int64_t i = 0; i < rows; ++i) std::copy_n(buffer[i], columns, tile.out + i * tile.out_stride);
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

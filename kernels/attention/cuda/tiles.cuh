// Products of 64 × 64 tiles by a block of 16 × 16 threads, each of which holds 4 × 4 results.
#pragma once

#include "kernels/cuda/floats.cuh"

namespace lockstep::cuda {

inline constexpr int kTile = 64;
inline constexpr int kSide = 16;
inline constexpr int kHeld = kTile / kSide;
inline constexpr int kPitch = kTile + 1;  // so that a column lies in all banks
inline constexpr size_t kTileSharedBytes = 2 * kTile * kPitch * sizeof(float);
static_assert(kSide * kSide == kThreads);

using Held = float[kHeld][kHeld];

__device__ inline int held_row(int i) { return static_cast<int>(threadIdx.x / kSide) + i * kSide; }
__device__ inline int held_column(int j) {
  return static_cast<int>(threadIdx.x % kSide) + j * kSide;
}

template <class Visit>
__device__ __forceinline__ void for_each_held(Visit visit) {
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
#pragma unroll
    for (int j = 0; j < kHeld; ++j) visit(i, j);
  }
}

/// Combines the values of the 16 threads that hold a row.
template <class Combine>
__device__ float across_row(float value, Combine combine) {
#pragma unroll
  for (int half = kSide / 2; half > 0; half /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, half));
  }
  return value;
}

__device__ inline int up_to_a_tile(int64_t count) {
  return count < kTile ? static_cast<int>(count) : kTile;
}

/// Up to a tile of rows in global memory.
struct RowTile {
  Floats values;
  int64_t first;
  int64_t stride;
  int count;
  int64_t width;

  /// Zeros stand for what lies outside.
  __device__ void load(float* tile, int64_t column) const {
    for (int i = static_cast<int>(threadIdx.x) * kPack; i < kTile * kTile; i += kThreads * kPack) {
      const int row = i / kTile;
      const int64_t from = column + i % kTile;
      const Pack pack = row < count && from < width
                            ? values.load(first + row * stride + from, width - from)
                            : Pack{};
#pragma unroll
      for (int j = 0; j < kPack; ++j) tile[row * kPitch + i % kTile + j] = pack[j];
    }
  }

  __device__ void store(const Held& held, int64_t column) const {
    for_each_held([&](int i, int j) {
      if (held_row(i) >= count || column + held_column(j) >= width) return;
      values.set(first + held_row(i) * stride + column + held_column(j), held[i][j]);
    });
  }
};

/// sums[r, c] += Σ over d below `depth` of left[r, d] × right[d × along + c × across]
__device__ __forceinline__ void add_tile_product(Held& sums, const float* left, const float* right,
                                                 int depth, int along, int across) {
  for (int d = 0; d < depth; ++d) {
    for_each_held([&](int i, int j) {
      sums[i][j] = fmaf(left[held_row(i) * kPitch + d], right[d * along + held_column(j) * across],
                        sums[i][j]);
    });
  }
}

/// sums += a · bᵀ
__device__ __forceinline__ void add_dot_products(Held& sums, const RowTile& a, const RowTile& b) {
  float* left = dynamic_shared<float>();
  float* right = left + kTile * kPitch;
  for (int64_t column = 0; column < a.width; column += kTile) {
    __syncthreads();
    a.load(left, column);
    b.load(right, column);
    __syncthreads();
    add_tile_product(sums, left, right, up_to_a_tile(a.width - column), 1, kPitch);
  }
}

/// sums += weights · (the columns of `rows` from `column`), or the same with weightsᵀ.
__device__ __forceinline__ void add_weighted_rows(Held& sums, const Held& weights, bool transposed,
                                                  const RowTile& rows, int64_t column) {
  float* left = dynamic_shared<float>();
  float* right = left + kTile * kPitch;
  __syncthreads();
  for_each_held([&](int i, int j) {
    left[transposed ? held_column(j) * kPitch + held_row(i)
                    : held_row(i) * kPitch + held_column(j)] = weights[i][j];
  });
  rows.load(right, column);
  __syncthreads();
  add_tile_product(sums, left, right, rows.count, kPitch, 1);
}

}  // namespace lockstep::cuda

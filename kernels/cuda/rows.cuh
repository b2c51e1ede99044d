// Kernels that give each row to a team: a warp for short rows, else a whole block. The team, and
// so the order of every sum, follows from the row's length alone. A row that is read again comes
// from the cache.
#pragma once

#include <bit>

#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/warp.cuh"

namespace lockstep::cuda {

inline constexpr int kMostThreads = 1024;

/// Enough blocks of kThreads to fill an H100. It is no property of the device at hand, since it
/// decides how long sums are cut.
inline constexpr int64_t kFullGrid = 1024;

/// By value, unlike std::min, since device code cannot refer to a host constant.
constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/// For a thread, unless the row is too long for that.
inline constexpr int kPacksEach = 4;

/// Teams lie along x. The kernel needs __launch_bounds__(kMostThreads).
inline Grid grid_for_rows(int64_t rows, int64_t columns) {
  const auto team = static_cast<unsigned>(std::bit_ceil<uint64_t>(
      std::clamp<int64_t>(divide_up(columns, kPacksEach * kPack), kWarp, kMostThreads)));
  const unsigned teams = team == kWarp ? kThreads / kWarp : 1;
  return {grid_for(rows, teams).blocks, {team, teams}};
}

template <class Body>
__device__ void for_each_row(int64_t rows, Body body) {
  const int64_t step = int64_t{gridDim.x} * blockDim.y;
  for (int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y; row < rows; row += step) {
    body(row);
  }
}

/// Calls body(column, columns left from there) for this thread's packs of a row.
template <class Body>
__device__ void for_each_pack_in_row(int64_t columns, Body body) {
  for (int64_t i = threadIdx.x * kPack; i < columns; i += blockDim.x * kPack) body(i, columns - i);
}

template <class T, class Combine>
__device__ T row_reduce(T value, Combine combine) {
  return blockDim.x == kWarp ? warp_reduce(value, combine) : block_reduce(value, combine);
}

__device__ inline void row_barrier() {
  if (blockDim.x == kWarp) {
    __syncwarp();
  } else {
    __syncthreads();
  }
}

template <class T, class Combine>
__device__ T pack_reduce(const PackOf<T>& p, Combine combine) {
  return combine(combine(combine(p[0], p[1]), combine(p[2], p[3])),
                 combine(combine(p[4], p[5]), combine(p[6], p[7])));
}

/// The sum over the threads along y, for the first of them. Each needs a Pack of dynamic_shared().
__device__ inline Pack sum_down(Pack pack) {
  Pack* packs = dynamic_shared<Pack>() + threadIdx.x;
  __syncthreads();
  packs[threadIdx.y * blockDim.x] = pack;
  __syncthreads();
  for (unsigned y = 1; y < blockDim.y && threadIdx.y == 0; ++y) {
#pragma unroll
    for (int j = 0; j < kPack; ++j) pack[j] += packs[y * blockDim.x][j];
  }
  return pack;
}

}  // namespace lockstep::cuda

// Reductions in a fixed order. Every thread takes part and gets the result, if `combine` commutes.
#pragma once

#include "kernels/cuda/launch.cuh"

namespace lockstep::cuda {

/// Combines lane i with lane i + 16, then 8, 4, 2 and 1.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int half = kWarp / 2; half > 0; half /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, half));
  }
  return value;
}

/// For a block of whole warps along x.
template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  __shared__ T of_warp[kWarp];
  value = warp_reduce(value, combine);
  __syncthreads();  // the last call's results have been read
  if (lane() == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Least {
  __device__ int operator()(int a, int b) const { return a < b ? a : b; }
};

/// Ignores NaN.
struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

}  // namespace lockstep::cuda

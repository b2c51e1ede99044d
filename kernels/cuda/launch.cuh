// Starting a kernel. The tests also compile every .cu file for the CPU, which needs these rules:
// - Kernels and their helpers sit in an anonymous namespace, and start through `run`.
// - All threads of a block reach the same __syncthreads, and all lanes of a warp the same warp
//   call, so guard the work instead of returning early. Blocks never wait for each other.
// - PTX needs a double, as in instructions.cuh. No CUB or cooperative groups; and no float atomics,
//   whose order would vary.
// Multiplications and additions are never contracted: write fmaf where it is wanted.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "kernels/launch.hpp"
#include "runtime/device/cuda/stream.hpp"

namespace lockstep::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kThreads = 256;
inline constexpr float kLog2E = 1.44269504F;
inline constexpr unsigned kAllLanes = 0xffffffffU;

struct Grid {
  dim3 blocks;
  dim3 threads = kThreads;
  size_t shared_bytes = 0;  // for dynamic_shared(); at most 99 KiB, which every GPU has
};

constexpr int64_t divide_up(int64_t count, int64_t step) { return (count + step - 1) / step; }

/// For a kernel that loops over `count` items in strides of the whole grid.
inline Grid grid_for(int64_t count, int64_t items_per_block = kThreads, int threads = kThreads) {
  constexpr int64_t kMostBlocks = 1 << 20;
  return {static_cast<unsigned>(std::min(divide_up(count, items_per_block), kMostBlocks)),
          static_cast<unsigned>(threads)};
}

#ifdef __CUDACC__
template <class... Parameters>
cudaError_t start_kernel(void (*kernel)(Parameters...), dim3 blocks, dim3 threads,
                         size_t shared_bytes, cudaStream_t stream, Parameters... arguments) {
  if (shared_bytes > 48 << 10) {
    const cudaError_t status = cudaFuncSetAttribute(
        kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes));
    if (status != cudaSuccess) return status;
  }
  kernel<<<blocks, threads, shared_bytes, stream>>>(arguments...);
  return cudaGetLastError();
}

template <class T>
__device__ T* dynamic_shared() {
  extern __shared__ __align__(1024) uint4 shared_words[];
  return reinterpret_cast<T*>(shared_words);
}
#endif

/// Queues `kernel`, unless the grid is empty. Arguments are plain values, never Views.
template <class... Parameters>
void run(void (*kernel)(Parameters...), const Grid& grid, Stream& stream,
         std::type_identity_t<Parameters>... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  const ProfilerRange range;
  check(start_kernel(kernel, grid.blocks, grid.threads, grid.shared_bytes, native(stream),
                     arguments...),
        "starting a kernel");
}

__device__ inline int64_t thread_in_grid() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ inline int64_t threads_in_grid() { return int64_t{gridDim.x} * blockDim.x; }
__device__ inline int64_t warp_in_grid() { return thread_in_grid() / kWarp; }
__device__ inline int64_t warps_in_grid() { return threads_in_grid() / kWarp; }
__device__ inline int lane() { return static_cast<int>(threadIdx.x % kWarp); }

/// A kernel's way to refuse its input. The host throws one such error when it next waits for the
/// stream. In `format`, {0} is `op` and {1} to {3} are the values; both texts last for ever.
class Fault {
 public:
  Fault(Stream& stream, const char* format, const char* op = "")
      : record_(fault_record(stream)), format_(format), op_(op) {}

  __device__ void raise(int64_t first, int64_t second = 0, int64_t third = 0) const {
    if (atomicCAS(&record_->raised, 0, 1) != 0) return;
    *record_ = {1, format_, op_, {first, second, third}};
  }

 private:
  FaultRecord* record_;
  const char* format_;
  const char* op_;
};

}  // namespace lockstep::cuda

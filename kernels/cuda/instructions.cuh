// The single instructions that CUDA C++ has no name for. tests/cuda/emulation/instructions.hpp has
// a double of each.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
namespace lockstep::cuda {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// 2^x to 2 units in the last place. Subnormal results are 0.
__device__ __forceinline__ float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Keeps what is derived from `value` from being moved out of a loop, where it would hold
/// registers.
__device__ __forceinline__ uint64_t opaque(uint64_t value) {
  asm volatile("" : "+l"(value));
  return value;
}

/// Asks for the line to be brought into the second-level cache.
__device__ __forceinline__ void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Starts a copy from global to shared memory. Unless `exists`, it writes zeros and reads nothing.
__device__ __forceinline__ void start_copy(uint4* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(exists ? 16 : 0)
               : "memory");
}

/// Waits for this thread's copies.
__device__ __forceinline__ void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Lets the tensor cores, after the next barrier, see what this thread put in shared memory.
__device__ __forceinline__ void show_to_tensor_cores() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

/// Reads four 8 × 8 matrices of 16-bit values; lane 8 m + r names row r of matrix m. Lane 4 r + c
/// gets columns 2 c and 2 c + 1 of row r of each, or of its transpose.
template <bool kTransposed>
__device__ __forceinline__ void read_matrices(uint32_t* four, const uint4* row) {
#define LOCKSTEP_READ(transposed)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" transposed ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3])                  \
               : "r"(shared_address(row))                                                    \
               : "memory")
  if constexpr (kTransposed) {
    LOCKSTEP_READ(".trans");
  } else {
    LOCKSTEP_READ("");
  }
#undef LOCKSTEP_READ
}

/// sums [16, 8] += a [16, 16] · bᵀ [16, 8], by a warp. Each is held as read_matrices leaves it,
/// with the matrices of `a` in column-major order, and fp32 pairs in `sums`.
template <class Half>
__device__ __forceinline__ void multiply_in_warp(float* sums, const uint32_t* a,
                                                 const uint32_t* b) {
#define LOCKSTEP_MULTIPLY(type)                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<Half, __half>) {
    LOCKSTEP_MULTIPLY("f16");
  } else {
    LOCKSTEP_MULTIPLY("bf16");
  }
#undef LOCKSTEP_MULTIPLY
}

}  // namespace lockstep::cuda
#endif

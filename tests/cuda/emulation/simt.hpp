// What nvcc builds in, for a C++ compiler. It is included ahead of every .cu file.
#pragma once

#include <math.h>

#include <bit>
#include <cstring>
#include <type_traits>

#include "tests/cuda/emulation/fibers.hpp"

// NOLINTBEGIN
#undef __shared__
#undef __launch_bounds__
#undef __noinline__
#define __shared__ static
#define __launch_bounds__(...)

inline void __syncthreads(int line = __builtin_LINE()) { lockstep::emulation::meet_block(line); }
inline void __syncwarp(unsigned mask = ~0U, int line = __builtin_LINE()) {
  lockstep::emulation::meet_warp(mask, 0, line);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32, int line = __builtin_LINE()) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4 && sizeof(T) <= 8);
  uint64_t word = 0;
  std::memcpy(&word, &value, sizeof value);
  const int from = (lockstep::emulation::lane_of_fiber() & -width) | (source & (width - 1));
  std::memcpy(&value, lockstep::emulation::meet_warp(mask, word, line) + from, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, lockstep::emulation::lane_of_fiber() ^ bits, width, line);
}

inline unsigned __ballot_sync(unsigned mask, int vote, int line = __builtin_LINE()) {
  const uint64_t* votes = lockstep::emulation::meet_warp(mask, vote != 0, line);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= static_cast<unsigned>(votes[lane]) << lane;
  return ballot;
}

// Integers only: sums of floats would look ordered here, and not be so on a GPU.
template <std::integral T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

inline void atomicMax(int* address, int value) { *address = *address < value ? value : *address; }

inline int atomicCAS(int* address, int expected, int value) {
  const int old = *address;
  if (old == expected) *address = value;
  return old;
}

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
// The C library declares these names too.
#define __expf expf
#define __logf logf
// NOLINTEND

namespace lockstep::cuda {

template <class... Parameters>
cudaError_t start_kernel(void (*kernel)(Parameters...), dim3 blocks, dim3 threads,
                         size_t shared_bytes, cudaStream_t stream, Parameters... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096);
  return emulation::queue_kernel(blocks, threads, shared_bytes, stream,
                                 [=] { kernel(arguments...); });
}

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(emulation::dynamic_shared_memory());
}

}  // namespace lockstep::cuda

#include "tests/cuda/emulation/fused_product.hpp"
#include "tests/cuda/emulation/instructions.hpp"

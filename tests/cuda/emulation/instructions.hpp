// Doubles of kernels/cuda/instructions.cuh.
#pragma once

#include <cuda_fp16.h>

#include <cmath>
#include <cstring>
#include <type_traits>
#include <vector>

#include "tests/cuda/emulation/fibers.hpp"

namespace lockstep::emulation {

struct PendingCopy {
  uint4* to;
  uint4 value;
};

inline std::vector<PendingCopy>& copies_of_thread() {
  static std::vector<PendingCopy> copies[1024];
  return copies[threadIdx.x];
}

/// Calls read(pointers) with what each lane has brought, while all of that is still there.
template <class T, class Read>
void share_in_warp(const T* own, Read read, int line = __builtin_LINE()) {
  const T* pointers[32];
  static_assert(sizeof pointers == 32 * sizeof(uint64_t));
  std::memcpy(pointers, meet_warp(~0U, reinterpret_cast<uintptr_t>(own), line), sizeof pointers);
  read(pointers);
  meet_warp(~0U, 0, line);
}

}  // namespace lockstep::emulation

namespace lockstep::cuda {

inline float quick_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
inline void prefetch_line(const void* /*address*/) {}
inline uint64_t opaque(uint64_t value) { return value; }

/// The target is NaN until the copy is awaited, so that an early or a late reader shows.
inline void start_copy(uint4* to, const void* from, bool exists) {
  emulation::copies_of_thread().push_back(
      {to, exists ? *static_cast<const uint4*>(from) : uint4{}});
  *to = {~0U, ~0U, ~0U, ~0U};
}

inline void show_to_tensor_cores() {}

inline void await_copies() {
  for (const auto& [to, value] : emulation::copies_of_thread()) *to = value;
  emulation::copies_of_thread().clear();
}

template <bool kTransposed>
void read_matrices(uint32_t* four, const uint4* row) {
  const int r = emulation::lane_of_fiber() / 4;
  const int c = emulation::lane_of_fiber() % 4 * 2;
  emulation::share_in_warp(reinterpret_cast<const uint16_t*>(row), [&](const uint16_t** rows) {
    for (int matrix = 0; matrix < 4; ++matrix, rows += 8) {
      const uint32_t low = kTransposed ? rows[c][r] : rows[r][c];
      const uint32_t high = kTransposed ? rows[c + 1][r] : rows[r][c + 1];
      four[matrix] = low | high << 16;
    }
  });
}

template <class Half>
void multiply_in_warp(float* sums, const uint32_t* a, const uint32_t* b) {
  float own[12];  // the eight values of a, then the four of b
  for (int i = 0; i < 12; ++i) {
    const auto bits = static_cast<uint16_t>((i < 8 ? a[i / 2] : b[i / 2 - 4]) >> (i % 2 * 16));
    own[i] = std::is_same_v<Half, __half> ? __half2float(__half(__half_raw{bits}))
                                          : std::bit_cast<float>(uint32_t{bits} << 16);
  }
  const int lane = emulation::lane_of_fiber();
  emulation::share_in_warp(own, [&](const float** of_lane) {
    for (int i = 0; i < 4; ++i) {
      const int column = lane % 4 * 2 + i % 2;
      for (int k = 0; k < 16; ++k) {
        sums[i] += of_lane[lane / 4 * 4 + k % 8 / 2][k / 8 * 4 + i / 2 * 2 + k % 2] *
                   of_lane[column * 4 + k % 8 / 2][8 + k / 8 * 2 + k % 2];
      }
    }
  });
}

}  // namespace lockstep::cuda

// A scalar model of VDPBF16PS, so that the kernels that use it can be tested on any CPU.
#pragma once

#include <atomic>
#include <bit>
#include <cfloat>
#include <cmath>

#include "kernels/matmul/cpu/gemm_pairs-inl.hpp"

namespace lockstep::kernels {

inline float without_subnormals(float x) {
  return std::fabs(x) < FLT_MIN ? std::copysign(0.0F, x) : x;
}

/// Intel's "FP32 FMA with DAZ in, FTZ out and RNE rounding", by the C library's exact fma. A small
/// result is computed scaled up, since it is rounded to 24 bits before it is judged.
inline float flushing_fma(float a, float b, float sum) {
  a = without_subnormals(a), b = without_subnormals(b), sum = without_subnormals(sum);
  const float result = std::fma(a, b, sum);
  if (std::fabs(result) > FLT_MIN || std::fabs(sum) > 1) return result;
  const float scaled = std::fabs(a) < std::fabs(b) ? std::fma(a * 0x1p20F, b, sum * 0x1p20F)
                                                   : std::fma(a, b * 0x1p20F, sum * 0x1p20F);
  return std::copysign(std::fabs(scaled) < FLT_MIN * 0x1p20F ? 0 : FLT_MIN, result);
}

struct ModelOfVdpbf16ps {
  using Sums = float __attribute__((vector_size(64)));
  using Pairs = uint32_t __attribute__((vector_size(64)));
  using Halves = uint16_t __attribute__((vector_size(32)));

  static inline std::atomic<int64_t> calls = 0;

  static Sums add_products(Sums sums, Pairs a, Pairs b) {
    ++calls;
    for (int lane = 0; lane < 16; ++lane) {
      for (const int shift : {0, 16}) {  // the high halves first
        sums[lane] = flushing_fma(std::bit_cast<float>(a[lane] << shift & 0xffff0000U),
                                  std::bit_cast<float>(b[lane] << shift & 0xffff0000U), sums[lane]);
      }
    }
    return sums;
  }
};

/// The kernels use the model while this lives.
struct WithModelOfVdpbf16ps {
  static constexpr cpu::PairKernels kKernels = cpu::PairKernelsOf<ModelOfVdpbf16ps>::kernels();

  WithModelOfVdpbf16ps() { cpu::force_pair_kernels(&kKernels); }
  ~WithModelOfVdpbf16ps() { cpu::force_pair_kernels(nullptr); }
};

}  // namespace lockstep::kernels

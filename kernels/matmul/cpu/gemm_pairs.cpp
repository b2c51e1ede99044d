#include "kernels/matmul/cpu/gemm_pairs.hpp"

#include "kernels/simd/targets.hpp"

#if LOCKSTEP_HAS_AVX512_BF16
#include <hwy/base.h>

// Before the attributes, so that nothing that other files share is compiled for AVX-512.
#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

HWY_PUSH_ATTRIBUTES("avx512f,avx512vl,avx512dq,avx512bw,avx512bf16")

#include "kernels/matmul/cpu/gemm_pairs-inl.hpp"

namespace lockstep::kernels::cpu {
namespace {

struct Vdpbf16ps {
  using Sums = float __attribute__((vector_size(64)));
  using Pairs = uint32_t __attribute__((vector_size(64)));
  using Halves = uint16_t __attribute__((vector_size(32)));

  /// With the intrinsic, GCC would move the sums between registers.
  static Sums add_products(Sums sums, Pairs a, Pairs b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

constexpr PairKernels kNativeKernels = PairKernelsOf<Vdpbf16ps>::kernels();

}  // namespace
}  // namespace lockstep::kernels::cpu

HWY_POP_ATTRIBUTES
#endif

namespace lockstep::kernels::cpu {
namespace {

const PairKernels* forced_kernels = nullptr;

}  // namespace

const PairKernels* pair_kernels() {
#if LOCKSTEP_HAS_AVX512_BF16
  if (forced_kernels == nullptr && uses_avx512_bf16()) return &kNativeKernels;
#endif
  return forced_kernels;
}

void force_pair_kernels(const PairKernels* kernels) { forced_kernels = kernels; }

}  // namespace lockstep::kernels::cpu

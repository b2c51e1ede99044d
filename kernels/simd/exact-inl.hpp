// `hn` is Highway, but for the operations whose bits depend on the instruction set. Those here hide
// Highway's, and give everywhere what x86 with FMA gives.
#if defined(LOCKSTEP_EXACT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_EXACT_INL
#undef LOCKSTEP_EXACT_INL
#else
#define LOCKSTEP_EXACT_INL
#endif

#include "kernels/simd/targets.hpp"

#include <hwy/highway.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE::hn {

using namespace hwy::HWY_NAMESPACE;

// Their order of additions, or their error, depends on the CPU. Sum with LaneSums.
template <class... Any>
void SumOfLanes(Any...) = delete;
template <class... Any>
void ReduceSum(Any...) = delete;
template <class... Any>
void ApproximateReciprocal(Any...) = delete;
template <class... Any>
void ApproximateReciprocalSqrt(Any...) = delete;

#if HWY_TARGET > HWY_AVX2

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

/// a + b, with the last bit set if it is inexact. Rounding that to a float rounds the exact sum.
HWY_NOINLINE inline double sum_rounded_to_odd(double a, double b) {
  const double sum = a + b;
  const double of_b = sum - a;
  const double error = (a - (sum - of_b)) + (b - of_b);
  const auto bits = std::bit_cast<uint64_t>(sum);
  if (!(std::abs(error) > 0) || bits % 2 == 1) return sum;
  return std::bit_cast<double>((error > 0) == (sum > 0) ? bits + 1 : bits - 1);
}

/// A double holds the product exactly. Rounding twice can err only if the first result lies midway
/// between two floats, normal or subnormal, and then its last 28 bits are zero.
HWY_INLINE float emulated_fma(float a, float b, float c) {
  const double product = double{a} * b;
  const double sum = product + c;
  const auto low_bits = static_cast<uint32_t>(std::bit_cast<uint64_t>(sum));
  const bool may_be_midway = HWY_UNLIKELY(low_bits << 4 == 0) && static_cast<float>(sum) != sum;
  return static_cast<float>(may_be_midway ? sum_rounded_to_odd(product, c) : sum);
}

template <class V>
HWY_INLINE V MulAdd(V a, V b, V c) {
  constexpr DFromV<V> kTag;
  constexpr size_t kCount = MaxLanes(kTag);
  float lanes[3][kCount];
  StoreU(a, kTag, lanes[0]);
  StoreU(b, kTag, lanes[1]);
  StoreU(c, kTag, lanes[2]);
  for (size_t i = 0; i < kCount; ++i) {
    lanes[0][i] = emulated_fma(lanes[0][i], lanes[1][i], lanes[2][i]);
  }
  return LoadU(kTag, lanes[0]);
}

template <class V>
HWY_INLINE V NegMulAdd(V a, V b, V c) {
  return hn::MulAdd(Neg(a), b, c);
}

// Highway's lose the sign of a zero.
template <class V>
HWY_INLINE V Floor(V a) {
  return CopySign(hwy::HWY_NAMESPACE::Floor(a), a);
}
template <class V>
HWY_INLINE V Ceil(V a) {
  return CopySign(hwy::HWY_NAMESPACE::Ceil(a), a);
}

#endif

template <class V>
HWY_INLINE V MulSub(V a, V b, V c) {
  return hn::MulAdd(a, b, Neg(c));
}
template <class V>
HWY_INLINE V NegMulSub(V a, V b, V c) {
  return hn::MulAdd(Neg(a), b, Neg(c));
}

// Both give `b` if the operands are equal, or either is a NaN.
template <class V>
HWY_INLINE V Max(V a, V b) {
  return IfThenElse(Gt(a, b), a, b);
}
template <class V>
HWY_INLINE V Min(V a, V b) {
  return IfThenElse(Lt(a, b), a, b);
}

#endif

}  // namespace lockstep::kernels::HWY_NAMESPACE::hn
HWY_AFTER_NAMESPACE();

#endif

// The elementary functions that only elementwise ops and random draws need.
#if defined(LOCKSTEP_MORE_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_MORE_MATH_INL
#undef LOCKSTEP_MORE_MATH_INL
#else
#define LOCKSTEP_MORE_MATH_INL
#endif

#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

HWY_INLINE Floats expm1(Floats x) {
  const Floats series = polynomial(x, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720,
                                   1.0F / 5040, 1.0F / 40320);
  return hn::IfThenElse(hn::Abs(x) < splat(0.5F), hn::MulAdd(x * x, series, x), exp(x) - splat(1));
}

HWY_INLINE Floats log1p(Floats x) {
  const Floats rounded = x + splat(1);
  // The quotient makes up for what the addition lost.
  const Floats result = log(rounded) * (x / (rounded - splat(1)));
  return hn::IfThenElse(hn::Or(rounded == splat(1), x == splat(INFINITY)), x, result);
}

/// The largest argument that shifted_sin() reduces accurately.
constexpr float kLargestAngle = 0x1p20F;

/// sin(x + quarters pi / 2).
HWY_INLINE Floats shifted_sin(Floats x, int32_t quarters) {
  const Floats rounder = splat(0x1.8p23F);  // adding it leaves a whole number in the low bits
  const Floats shifted = hn::MulAdd(x, splat(0.636619772F), rounder);
  const Floats n = shifted - rounder;
  // pi / 2 as the sum of three floats.
  Floats r = x;
#pragma GCC unroll 3
  for (float part : {0x1.921fb6p0F, -0x1.777a5cp-25F, -0x1.ee59dap-50F}) {
    r = hn::MulAdd(n, splat(-part), r);
  }
  const Floats r2 = r * r;
  const Floats sine =
      hn::MulAdd(r * r2, polynomial(r2, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880), r);
  const Floats cosine =
      polynomial(r2, 1.0F, -1.0F / 2, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800);
  const Words quadrant = hn::BitCast(kWords, shifted) + hn::Set(kWords, quarters);
  const Mask odd = hn::RebindMask(kFloats, hn::TestBit(quadrant, hn::Set(kWords, 1)));
  const Words sign = hn::ShiftLeft<31>(hn::ShiftRight<1>(quadrant));
  return hn::Xor(hn::IfThenElse(odd, cosine, sine), hn::BitCast(kFloats, sign));
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// Elementary functions on vectors, within a few units in the last place. All keep NaNs.
#if defined(LOCKSTEP_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_MATH_INL
#undef LOCKSTEP_MATH_INL
#else
#define LOCKSTEP_MATH_INL
#endif

#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

/// first + x * (second + x * ...)
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

constexpr float kLn2High = 0.693359375F;  // short, so that its small multiples are exact
constexpr float kLn2Low = -2.12194440e-4F;

/// exp(x) for x up to 88.7, which is all that a softmax needs. Results below 2e-38 are zero, since
/// subnormal numbers would slow down what follows.
HWY_INLINE Floats exp_bounded(Floats x) {
  // Adding this leaves round(x / ln 2) - 1, with the exponent's bias, in the low bits.
  const Floats rounder = splat(0x1.8p23F + 126);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Floats n = shifted - rounder;
  const Floats r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  const Floats twice =
      polynomial(r, 2.0F, 2.0F, 0.999984622F, 0.333342314F, 0.0837805495F, 0.0166250188F);
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
  return hn::IfThenZeroElse(x < splat(-86.9F), twice * power);
}

HWY_INLINE Floats exp(Floats x) {
  return hn::IfThenElse(x > splat(88.72283F), splat(INFINITY), exp_bounded(x));
}

HWY_INLINE Floats log(Floats x) {
  const Mask subnormal = x < splat(0x1p-126F);
  const Ints bits = hn::BitCast(kInts, hn::IfThenElse(subnormal, x * splat(0x1p23F), x));
  // x = 2^exponent * m, with m between sqrt(1/2) and sqrt(2).
  const Ints magnitude = hn::And(bits, hn::Set(kInts, INT32_MAX));
  const Ints exponent = hn::ShiftRight<23>(magnitude - hn::Set(kInts, 0x3f3504f3));
  const Floats m = hn::BitCast(kFloats, magnitude - hn::ShiftLeft<23>(exponent));
  const Floats n = hn::ConvertTo(kFloats, exponent) - hn::IfThenElseZero(subnormal, splat(23));
  const Floats f = m - splat(1);
  const Floats s = f / (m + splat(1));
  const Floats series = s * s * polynomial(s * s, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  const Floats log_m = hn::NegMulAdd(s, f - series, f);
  Floats result = hn::MulAdd(n, splat(kLn2High), hn::MulAdd(n, splat(kLn2Low), log_m));
  result = hn::IfThenElse(x < splat(INFINITY), result, x);
  result = hn::IfThenElse(x == splat(0), splat(-INFINITY), result);
  return hn::IfThenElse(x < splat(0), splat(NAN), result);
}

HWY_INLINE Floats sigmoid(Floats x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

HWY_INLINE Floats tanh(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats near_zero = size * polynomial(x * x, 1.0F, -0.333332837F, 0.133314848F,
                                             -0.053742934F, 0.0206486452F, -0.00571477273F);
  const Floats beyond = splat(1) - splat(2) / (exp(size + size) + splat(1));
  return hn::CopySign(hn::IfThenElse(size < splat(0.625F), near_zero, beyond), x);
}

/// The derivative of tanh from its result. It is 0 for the minus infinity of a hidden score.
HWY_INLINE Floats slope_of_cap(Floats result) {
  return hn::Max(hn::NegMulAdd(result, result, splat(1)), splat(0));
}

HWY_INLINE Floats erf(Floats x) {
  const Floats size = hn::IfThenElse(hn::Abs(x) > splat(4), splat(4), hn::Abs(x));
  const Floats near_zero =
      size * polynomial(x * x, 1.12837911F, -0.37612626F, 0.112836003F, -0.0268544443F,
                        0.00518953521F, -0.000802084105F, 7.8891193e-05F);
  const Floats log_erfc =
      polynomial(size - splat(1), -1.84960556F, -2.63896608F, -0.843127549F, -0.041458644F,
                 0.00981068239F, -0.0017605155F, 0.000166681013F);
  const Floats beyond = splat(1) - exp_bounded(log_erfc);
  return hn::CopySign(hn::IfThenElse(size < splat(1), near_zero, beyond), x);
}

// GELU's tanh form is x * sigmoid(x * (kGeluLinear + kGeluCubic * x^2)).
constexpr float kGeluLinear = 1.5957691216F;
constexpr float kGeluCubic = kGeluLinear * 0.044715F;

/// The sigmoid's denominator. It follows every hidden layer's product, so it takes a power of two
/// directly, in fewer steps than exp().
HWY_INLINE Floats gelu_tanh_divisor(Floats x) {
  constexpr float kToBase2 = -1.44269504F;
  const Floats exponent = x * polynomial(x * x, kToBase2 * kGeluLinear, kToBase2 * kGeluCubic);
  const Floats bounded = hn::Min(hn::Max(exponent, splat(-32)), splat(128));  // 2^128 is infinity
  const Floats rounder = splat(0x1.8p23F + 127);
  const Floats shifted = bounded + rounder;
  const Floats fraction = polynomial(bounded - (shifted - rounder), 1.0F, 0.693146978F,
                                     0.240222421F, 0.0555073375F, 0.00967151305F, 0.00132647273F);
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
  return hn::MulAdd(fraction, power, splat(1));
}

HWY_INLINE Floats gelu_tanh(Floats x) { return x / gelu_tanh_divisor(x); }

HWY_INLINE Floats gelu_tanh_derivative(Floats x) {
  const Floats gate = splat(1) / gelu_tanh_divisor(x);
  const Floats slope = polynomial(x * x, kGeluLinear, 3 * kGeluCubic);
  return hn::MulAdd(x * hn::NegMulAdd(gate, gate, gate), slope, gate);
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

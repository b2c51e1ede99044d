#include <type_traits>

#include "kernels/elementwise/cpu/formulas.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/portable_math.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/cpu/float_formulas.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/more_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {
namespace formulas {

using V = Floats;

HWY_INLINE V truth(Mask mask) { return hn::IfThenElseZero(mask, splat(1)); }
HWY_INLINE Mask is_zero(V a) { return a == splat(0); }
HWY_INLINE Mask is_positive(V a) { return a > splat(0); }

HWY_INLINE V equal(V a, V b) { return truth(a == b); }
HWY_INLINE V not_equal(V a, V b) { return truth(hn::Not(a == b)); }
HWY_INLINE V less(V a, V b) { return truth(a < b); }
HWY_INLINE V less_equal(V a, V b) { return truth(a <= b); }
HWY_INLINE V both(V a, V b) { return truth(hn::Not(hn::Or(is_zero(a), is_zero(b)))); }
HWY_INLINE V either(V a, V b) { return truth(hn::Not(hn::And(is_zero(a), is_zero(b)))); }
HWY_INLINE V one_of(V a, V b) { return truth(hn::Xor(is_zero(a), is_zero(b))); }
HWY_INLINE V is_finite(V a) { return truth(hn::Abs(a) < splat(INFINITY)); }

HWY_INLINE V add(V a, V b) { return a + b; }
HWY_INLINE V add_scaled(V a, V b, V c) { return hn::MulAdd(b, c, a); }
HWY_INLINE V subtract(V a, V b) { return a - b; }
HWY_INLINE V multiply(V a, V b) { return a * b; }
HWY_INLINE V maximum(V a, V b) { return hn::IfThenElse(hn::Or(a >= b, hn::IsNaN(a)), a, b); }
HWY_INLINE V minimum(V a, V b) { return hn::IfThenElse(hn::Or(a <= b, hn::IsNaN(a)), a, b); }
HWY_INLINE V clamp(V a, V b, V c) { return minimum(maximum(a, b), c); }
HWY_INLINE V select(V a, V b, V c) { return hn::IfThenElse(is_zero(a), c, b); }
HWY_INLINE V where_positive(V a, V b) { return hn::IfThenElseZero(is_positive(a), b); }
HWY_INLINE V negate(V a) { return hn::Neg(a); }
HWY_INLINE V abs(V a) { return hn::Abs(a); }
HWY_INLINE V sign(V a) { return truth(is_positive(a)) - truth(a < splat(0)); }
HWY_INLINE V floor(V a) { return hn::Floor(a); }
HWY_INLINE V ceil(V a) { return hn::Ceil(a); }

HWY_INLINE V round(V a) {
  // From here on every float is whole, so the addition rounds.
  const V limit = splat(0x1p23F);
  return hn::IfThenElse(hn::Abs(a) < limit, hn::CopySign(hn::Abs(a) + limit - limit, a), a);
}

HWY_INLINE V divide(V a, V b) { return a / b; }
HWY_INLINE V sqrt(V a) { return hn::Sqrt(a); }
HWY_INLINE V rsqrt(V a) { return splat(1) / hn::Sqrt(a); }

[[gnu::noinline]] V far_sin(V a, V near, int32_t quarters) {
  float angles[kLanes], results[kLanes];
  store(a, angles);
  store(near, results);
  for (int64_t i = 0; i < kLanes; ++i) {
    if (std::abs(angles[i]) <= kLargestAngle) continue;
    results[i] = quarters == 0 ? portable::sin(angles[i]) : portable::cos(angles[i]);
  }
  return load(results);
}

template <int32_t kQuarters>
HWY_INLINE V any_sin(V a) {
  const V near = shifted_sin(a, kQuarters);
  const bool all_near = hn::AllTrue(kFloats, hn::Abs(a) <= splat(kLargestAngle));
  return all_near ? near : far_sin(a, near, kQuarters);
}

HWY_INLINE V normal_cdf(V a) {
  return hn::MulAdd(erf(a * splat(0.707106781F)), splat(0.5F), splat(0.5F));
}
HWY_INLINE V silu(V a) { return a / (splat(1) + exp(hn::Neg(a))); }
HWY_INLINE V gelu(V a) { return a * normal_cdf(a); }
HWY_INLINE V leaky_relu(V a, V slope) { return hn::IfThenElse(is_positive(a), a, a * slope); }
HWY_INLINE V elu(V a, V alpha) { return hn::IfThenElse(is_positive(a), a, expm1(a) * alpha); }

HWY_INLINE V softplus(V a, V beta) {
  const V scaled = a * beta;
  return where_positive(scaled, a) + log1p(exp_bounded(hn::Neg(hn::Abs(scaled)))) / beta;
}

HWY_INLINE V silu_backward(V x, V grad) {
  const V gate = sigmoid(x);
  return grad * gate * hn::MulAdd(x, splat(1) - gate, splat(1));
}

HWY_INLINE V gelu_backward(V x, V grad) {
  const V density = exp_bounded(x * x * splat(-0.5F)) * splat(0.398942280F);
  return grad * hn::MulAdd(x, density, normal_cdf(x));
}

HWY_INLINE V gelu_tanh_backward(V x, V grad) { return grad * gelu_tanh_derivative(x); }

HWY_INLINE V leaky_relu_backward(V x, V grad, V slope) {
  return hn::IfThenElse(is_positive(x), grad, grad * slope);
}

HWY_INLINE V elu_backward(V x, V grad, V alpha) {
  return hn::IfThenElse(is_positive(x), grad, grad * exp(x) * alpha);
}

HWY_INLINE V softplus_backward(V x, V grad, V beta) { return grad * sigmoid(x * beta); }
HWY_INLINE V tanh_backward(V y, V grad) { return grad * hn::NegMulAdd(y, y, splat(1)); }
HWY_INLINE V sigmoid_backward(V y, V grad) { return grad * (splat(1) - y) * y; }

template <auto kFormula>
HWY_FLATTEN void each(const float* a, const float* b, const float* c, float* out, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
    if constexpr (std::is_invocable_v<decltype(kFormula), V>) {
      store(kFormula(load(a + i, lanes)), out + i, lanes);
    } else if constexpr (std::is_invocable_v<decltype(kFormula), V, V>) {
      store(kFormula(load(a + i, lanes), load(b + i, lanes)), out + i, lanes);
    } else {
      store(kFormula(load(a + i, lanes), load(b + i, lanes), load(c + i, lanes)), out + i, lanes);
    }
  });
}

/// exp(b log a) in fp32 would lose several digits, so this one is computed in double.
void each_power(const float* a, const float* b, const float*, float* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] = portable::pow(a[i], b[i]);
}

cpu::BlockFunction<float> find(Formula formula) {
  // clang-format off
#define LOCKSTEP_CASE(name) case Formula::name: return each<name>
  switch (formula) {
    LOCKSTEP_CASE(equal); LOCKSTEP_CASE(not_equal); LOCKSTEP_CASE(less); LOCKSTEP_CASE(less_equal);
    LOCKSTEP_CASE(both); LOCKSTEP_CASE(either); LOCKSTEP_CASE(one_of); LOCKSTEP_CASE(is_finite);
    LOCKSTEP_CASE(add); LOCKSTEP_CASE(add_scaled); LOCKSTEP_CASE(subtract); LOCKSTEP_CASE(multiply);
    LOCKSTEP_CASE(maximum); LOCKSTEP_CASE(minimum); LOCKSTEP_CASE(clamp); LOCKSTEP_CASE(select);
    LOCKSTEP_CASE(where_positive); LOCKSTEP_CASE(negate); LOCKSTEP_CASE(abs); LOCKSTEP_CASE(sign);
    LOCKSTEP_CASE(floor); LOCKSTEP_CASE(ceil); LOCKSTEP_CASE(round); LOCKSTEP_CASE(divide);
    LOCKSTEP_CASE(exp); LOCKSTEP_CASE(expm1); LOCKSTEP_CASE(log); LOCKSTEP_CASE(log1p);
    LOCKSTEP_CASE(sqrt); LOCKSTEP_CASE(rsqrt); LOCKSTEP_CASE(tanh); LOCKSTEP_CASE(erf);
    LOCKSTEP_CASE(sigmoid); LOCKSTEP_CASE(sigmoid_backward); LOCKSTEP_CASE(tanh_backward);
    LOCKSTEP_CASE(silu); LOCKSTEP_CASE(silu_backward);
    LOCKSTEP_CASE(gelu); LOCKSTEP_CASE(gelu_backward);
    LOCKSTEP_CASE(gelu_tanh); LOCKSTEP_CASE(gelu_tanh_backward);
    LOCKSTEP_CASE(leaky_relu); LOCKSTEP_CASE(leaky_relu_backward);
    LOCKSTEP_CASE(elu); LOCKSTEP_CASE(elu_backward);
    LOCKSTEP_CASE(softplus); LOCKSTEP_CASE(softplus_backward);
    case Formula::sin: return each<any_sin<0>>;
    case Formula::cos: return each<any_sin<1>>;
    case Formula::power: return each_power;
  }
#undef LOCKSTEP_CASE
  // clang-format on
  return nullptr;
}

}  // namespace formulas

cpu::BlockFunction<float> find_float_function(Formula formula) { return formulas::find(formula); }

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
HWY_EXPORT(find_float_function);

cpu::BlockFunction<float> cpu::float_function(Formula formula) {
  return HWY_DYNAMIC_DISPATCH(find_float_function)(formula);
}
}  // namespace lockstep::kernels
#endif

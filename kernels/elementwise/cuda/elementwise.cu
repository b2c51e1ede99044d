#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/gelu.cuh"
#include "kernels/cuda/sigmoid.cuh"
#include "kernels/elementwise/elementwise.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

template <class T>
struct Operand {
  Elements elements;
  T number;

  __device__ PackOf<T> load(int64_t index, int64_t count) const {
    return elements ? elements.load<T>(index, count) : PackOf<T>::all(number);
  }
};

/// One pack of each operand. Results take the place of `first`.
template <class T>
struct Packs {
  PackOf<T> first, second, third;

  template <class Scalar>
  __device__ void apply(Scalar scalar) {
#pragma unroll
    for (int j = 0; j < kPack; ++j)
      first[j] = static_cast<T>(scalar(first[j], second[j], third[j]));
  }

  /// For formulas whose code is too long to repeat.
  template <class Scalar>
  __device__ void apply_in_turn(Scalar scalar) {
#pragma unroll 1
    for (int j = 0; j < kPack; ++j) {
      first.shift(static_cast<T>(scalar(first[0], second.shift(), third.shift())));
    }
  }
};

template <class T>
__device__ T maximum(T a, T b) {
  return a >= b || a != a ? a : b;
}
template <class T>
__device__ T minimum(T a, T b) {
  return a <= b || a != a ? a : b;
}

__device__ uint64_t whole_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  for (uint64_t factor = base, rest = exponent; rest != 0; rest /= 2, factor *= factor) {
    result *= rest % 2 == 1 ? factor : 1;
  }
  return result;
}

__device__ float normal_cdf(float x) { return fmaf(erff(x * 0.707106781F), 0.5F, 0.5F); }

__device__ float gelu_derivative(float x) {
  return fmaf(x, expf(x * x * -0.5F) * 0.398942280F, normal_cdf(x));
}

__device__ float silu_derivative(float x) {
  const float gate = sigmoid(x);
  return gate * fmaf(x, 1 - gate, 1.0F);
}

__device__ float softplus(float x, float beta) {
  return (x * beta > 0 ? x : 0) + log1pf(expf(-fabsf(x * beta))) / beta;
}

// clang-format off
#define LOCKSTEP_FORMULA(how, name, ...) \
  case Formula::name: \
    return packs.how([]([[maybe_unused]] T a, [[maybe_unused]] T b, [[maybe_unused]] T c) { return __VA_ARGS__; })
#define LOCKSTEP_SHORT(name, ...) LOCKSTEP_FORMULA(apply, name, __VA_ARGS__)
#define LOCKSTEP_LONG(name, ...) LOCKSTEP_FORMULA(apply_in_turn, name, __VA_ARGS__)
// clang-format on

__device__ void evaluate_in_own_type(Formula formula, Packs<int64_t>& packs) {
  using T = int64_t;
  using U = uint64_t;  // where a result may wrap around
  switch (formula) {
    LOCKSTEP_SHORT(is_finite, 1);
    LOCKSTEP_SHORT(add, U(a) + U(b));
    LOCKSTEP_SHORT(add_scaled, U(a) + U(b) * U(c));
    LOCKSTEP_SHORT(subtract, U(a) - U(b));
    LOCKSTEP_SHORT(multiply, U(a) * U(b));
    LOCKSTEP_LONG(power, whole_power(a, b));
    LOCKSTEP_SHORT(negate, 0 - U(a));
    LOCKSTEP_SHORT(abs, a < 0 ? 0 - U(a) : U(a));
    default:
      return;  // rounding changes no integer
  }
}

__device__ void evaluate_in_own_type(Formula formula, Packs<float>& packs) {
  using T = float;
  switch (formula) {
    LOCKSTEP_SHORT(is_finite, fabsf(a) < INFINITY);
    LOCKSTEP_SHORT(add, a + b);
    LOCKSTEP_SHORT(add_scaled, fmaf(b, c, a));
    LOCKSTEP_SHORT(subtract, a - b);
    LOCKSTEP_SHORT(multiply, a * b);
    LOCKSTEP_LONG(power, powf(a, b));
    LOCKSTEP_SHORT(negate, -a);
    LOCKSTEP_SHORT(abs, fabsf(a));
    LOCKSTEP_SHORT(floor, floorf(a));
    LOCKSTEP_SHORT(ceil, ceilf(a));
    LOCKSTEP_SHORT(round, rintf(a));
    LOCKSTEP_SHORT(divide, a / b);
    LOCKSTEP_SHORT(exp, expf(a));
    LOCKSTEP_LONG(expm1, expm1f(a));
    LOCKSTEP_LONG(log, logf(a));
    LOCKSTEP_LONG(log1p, log1pf(a));
    LOCKSTEP_SHORT(sqrt, sqrtf(a));
    LOCKSTEP_LONG(rsqrt, 1 / sqrtf(a));
    LOCKSTEP_LONG(sin, sinf(a));
    LOCKSTEP_LONG(cos, cosf(a));
    LOCKSTEP_SHORT(tanh, tanhf(a));
    LOCKSTEP_LONG(erf, erff(a));
    LOCKSTEP_SHORT(sigmoid, sigmoid(a));
    LOCKSTEP_SHORT(silu, a * sigmoid(a));
    LOCKSTEP_SHORT(gelu, a * normal_cdf(a));
    LOCKSTEP_SHORT(gelu_tanh, gelu_tanh(a));
    LOCKSTEP_SHORT(leaky_relu, a > 0 ? a : a * b);
    LOCKSTEP_LONG(elu, a > 0 ? a : expm1f(a) * b);
    LOCKSTEP_LONG(softplus, softplus(a, b));
    LOCKSTEP_SHORT(silu_backward, b * silu_derivative(a));
    LOCKSTEP_SHORT(gelu_backward, b * gelu_derivative(a));
    LOCKSTEP_SHORT(gelu_tanh_backward, b * gelu_tanh_derivative(a));
    LOCKSTEP_SHORT(leaky_relu_backward, a > 0 ? b : b * c);
    LOCKSTEP_LONG(elu_backward, a > 0 ? b : b * expf(a) * c);
    LOCKSTEP_LONG(softplus_backward, b * sigmoid(a * c));
    LOCKSTEP_SHORT(tanh_backward, b * fmaf(-a, a, 1.0F));
    LOCKSTEP_SHORT(sigmoid_backward, b * (1 - a) * a);
    default:  // so that a formula that is missing here cannot pass for another
      packs.first = Pack::all(NAN);
  }
}

template <class T>
__device__ void evaluate(Formula formula, Packs<T>& packs) {
  switch (formula) {
    LOCKSTEP_SHORT(equal, a == b);
    LOCKSTEP_SHORT(not_equal, a != b);
    LOCKSTEP_SHORT(less, a < b);
    LOCKSTEP_SHORT(less_equal, a <= b);
    LOCKSTEP_SHORT(both, a != 0 && b != 0);
    LOCKSTEP_SHORT(either, a != 0 || b != 0);
    LOCKSTEP_SHORT(one_of, (a != 0) != (b != 0));
    LOCKSTEP_SHORT(maximum, maximum(a, b));
    LOCKSTEP_SHORT(minimum, minimum(a, b));
    LOCKSTEP_SHORT(clamp, minimum(maximum(a, b), c));
    LOCKSTEP_SHORT(select, a != 0 ? b : c);
    LOCKSTEP_SHORT(where_positive, a > 0 ? b : 0);
    LOCKSTEP_SHORT(sign, a > 0 ? 1 : a < 0 ? -1 : 0);
    default:
      evaluate_in_own_type(formula, packs);
  }
}

#undef LOCKSTEP_LONG
#undef LOCKSTEP_SHORT
#undef LOCKSTEP_FORMULA

// One kernel serves every formula: all threads take the same branch, once for each pack.
template <class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == sizeof(float) ? 4 : 2)
    elementwise_kernel(Formula formula, Operand<T> a, Operand<T> b, Operand<T> c, Elements out,
                       int64_t count) {
  for_each_pack(count, [&](int64_t i, int64_t left) {
    Packs<T> packs{a.load(i, left), b.load(i, left), c.load(i, left)};
    evaluate(formula, packs);
    out.store(i, left, packs.first);
  });
}

template <class T>
void compute_in(T Elementwise::Operand::*number, const Elementwise& k, Stream& stream) {
  Operand<T> operands[3] = {};
  for (int i = 0; i < k.operand_count; ++i) {
    operands[i] = {k.operands[i].view, k.operands[i].*number};
  }
  const int64_t count = k.out.numel();
  run(elementwise_kernel<T>, grid_for_packs(count), stream, k.formula, operands[0], operands[1],
      operands[2], k.out, count);
}

void elementwise(const Elementwise& k, Stream& stream) {
  if (k.in_integers) return compute_in(&Elementwise::Operand::whole, k, stream);
  compute_in(&Elementwise::Operand::real, k, stream);
}

const Register<Elementwise> registered(Device::cuda, elementwise);

}  // namespace
}  // namespace lockstep::cuda

#include "lockstep/autograd/ops/math.hpp"

#include <cmath>
#include <numbers>

#include "autograd/ops/unary.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep {
namespace {

using enum UnaryOp::Saves;
using In = const Tensor&;

constexpr UnaryOp kAbs{"abs", Formula::abs, input, [](In g, In x, double) { return g * sign(x); }};
constexpr UnaryOp kSqrt{"sqrt", Formula::sqrt, output,
                        [](In g, In y, double) { return g / (y * 2); }};
constexpr UnaryOp kRsqrt{"rsqrt", Formula::rsqrt, output, [](In g, In y, double) {
                           const Tensor cube = square(y) * y;
                           return g * -0.5 * cube;
                         }};
constexpr UnaryOp kExp{"exp", Formula::exp, output, [](In g, In y, double) { return g * y; }};
constexpr UnaryOp kExpm1{"expm1", Formula::expm1, output,
                         [](In g, In y, double) { return g * (y + 1); }};
constexpr UnaryOp kLog{"log", Formula::log, input, [](In g, In x, double) { return g / x; }};
constexpr UnaryOp kLog1p{"log1p", Formula::log1p, input,
                         [](In g, In x, double) { return g / (x + 1); }};
constexpr UnaryOp kSin{"sin", Formula::sin, input, [](In g, In x, double) { return g * cos(x); }};
constexpr UnaryOp kCos{"cos", Formula::cos, input, [](In g, In x, double) { return g * -sin(x); }};
constexpr UnaryOp kTanh{"tanh", Formula::tanh, output,
                        [](In g, In y, double) { return g * (1 - square(y)); },
                        Formula::tanh_backward};
constexpr UnaryOp kErf{"erf", Formula::erf, input, [](In g, In x, double) {
                         return g * (exp(-square(x)) * (2 * std::numbers::inv_sqrtpi));
                       }};

Tensor step(const char* name, Formula formula, const Tensor& x) {
  Op op(name, {x});
  return op.finish(evaluate(op, formula, {x}),
                   [](Backward& b) { b.set_grad(0, zeros_like(b.grad())); });
}

/// The common exponents have far cheaper forms. It runs inside the op, so nothing is recorded.
Tensor power(const Op& op, const Operand& base, const Operand& exponent) {
  if (exponent.is_number() && !base.is_number()) {
    const Tensor& x = base.tensor();
    const double n = exponent.real();
    if (is_floating(x.dtype())) {
      if (n == 1) return x.clone();
      if (n == 2) return square(x);
      if (n == 3 && x.dtype() == DType::float32) return square(x) * x;
      if (n == 0.5) return sqrt(x);
      if (n == -0.5) return rsqrt(x);
      if (n == -1) return reciprocal(x);
    } else if (n < 0 && !is_floating(exponent.number_type())) {
      fail_op(op, "{} values to the power {} are not whole; convert them to fp32 first", x.dtype(),
              n);
    }
  }
  return evaluate(op, Formula::power, {base, exponent});
}

Tensor slope_in_base(const Tensor& base, const Operand& exponent) {
  if (exponent.is_number()) {
    return exponent.real() == 0 ? zeros_like(base) : exponent * pow(base, exponent.real() - 1);
  }
  return where(exponent == 0, 0, exponent * pow(base, exponent - 1.0));
}

/// Where the base is 0 and the power is finite, the slope is taken as 0 and not as 0 log(0).
Tensor slope_in_exponent(const Operand& base, const Tensor& exponent) {
  const Tensor value = pow(base, exponent);
  if (!base.is_number()) return value * log(where(logical_and(base == 0, exponent >= 0), 1, base));
  const Tensor slope = value * portable::log(base.real());
  return base.real() == 0 ? where(exponent >= 0, 0, slope) : slope;
}

}  // namespace

Tensor abs(const Tensor& x) { return kAbs(x); }
Tensor reciprocal(const Tensor& x) { return 1 / x; }
Tensor sqrt(const Tensor& x) { return kSqrt(x); }
Tensor rsqrt(const Tensor& x) { return kRsqrt(x); }
Tensor exp(const Tensor& x) { return kExp(x); }
Tensor expm1(const Tensor& x) { return kExpm1(x); }
Tensor log(const Tensor& x) { return kLog(x); }
Tensor log1p(const Tensor& x) { return kLog1p(x); }
Tensor sin(const Tensor& x) { return kSin(x); }
Tensor cos(const Tensor& x) { return kCos(x); }
Tensor tanh(const Tensor& x) { return kTanh(x); }
Tensor erf(const Tensor& x) { return kErf(x); }

Tensor sign(const Tensor& x) { return step("sign", Formula::sign, x); }
Tensor floor(const Tensor& x) { return step("floor", Formula::floor, x); }
Tensor ceil(const Tensor& x) { return step("ceil", Formula::ceil, x); }
Tensor round(const Tensor& x) { return step("round", Formula::round, x); }

Tensor pow(const Operand& base, const Operand& exponent) {
  Op op("pow", {base.tensor(), exponent.tensor()});
  op.save(base.tensor());
  op.save(exponent.tensor());
  const double number = base.is_number() ? base.real() : exponent.real();
  return op.finish(power(op, base, exponent), [number](Backward& b) {
    const Operand x = saved_or(b, 0, number);
    const Operand y = saved_or(b, 1, number);
    if (b.needs_grad(0)) b.set_grad(0, b.grad() * slope_in_base(x.tensor(), y));
    if (b.needs_grad(1)) b.set_grad(1, b.grad() * slope_in_exponent(x, y.tensor()));
  });
}

}  // namespace lockstep

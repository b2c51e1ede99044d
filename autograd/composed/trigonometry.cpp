#include "lockstep/autograd/ops/trigonometry.hpp"

#include <numbers>

#include "autograd/composed/operands.hpp"
#include "lockstep/autograd/ops/math.hpp"

namespace lockstep {
namespace {

using In = const Tensor&;

// Beyond it, the inverse hyperbolic functions are log(2x) in fp32, and x² could overflow.
constexpr double kFarFromOne = 1e9;

Tensor one_minus_square(In x) {
  const Tensor complement = 1 - x;
  return complement * (1 + x);
}

Tensor hyperbolic_sine(In x) {
  const Tensor size = abs(x);
  const Tensor root = exp(size * 0.5);  // its square may be finite once it is halved
  const Tensor grown = expm1(size);
  const Tensor far = root * 0.5 * root;
  const Tensor magnitude = where(size > 20, far, (grown + grown / (grown + 1)) * 0.5);
  return sign(x) * magnitude;
}

Tensor hyperbolic_cosine(In x) {
  const Tensor root = exp(abs(x) * 0.5);
  const Tensor growing = root * 0.5 * root;
  return growing + 0.5 / square(root);
}

Tensor area_sine(In x) {
  const Tensor size = abs(x);
  const Tensor squared = square(size);
  const Tensor near = log1p(size + squared / (1 + sqrt(1 + square(size))));
  const Tensor magnitude = where(size > kFarFromOne, log(size) + std::numbers::ln2, near);
  return sign(x) * magnitude;
}

Tensor area_cosine(In x) {
  const Tensor lower_root = sqrt(x - 1);
  const Tensor root = lower_root * sqrt(x + 1);
  const Tensor near = log1p(x - 1 + root);
  return where(x > kFarFromOne, log(x) + std::numbers::ln2, near);
}

}  // namespace

Tensor tan(In x) {
  const auto tangent = [](In v) {
    const Tensor sine = sin(v);
    return sine / cos(v);
  };
  return with_derivative("tan", x, tangent, [](In v) { return 1 + square(tan(v)); });
}

Tensor asin(In x) {
  return with_derivative(
      "asin", x, [](In v) { return atan2(v, sqrt(one_minus_square(v))); },
      [](In v) { return rsqrt(one_minus_square(v)); });
}

Tensor acos(In x) {
  return with_derivative(
      "acos", x, [](In v) { return atan2(sqrt(one_minus_square(v)), v); },
      [](In v) { return -rsqrt(one_minus_square(v)); });
}

Tensor atan(In x) {
  return with_derivative(
      "atan", x, [](In v) { return atan2(v, 1); }, [](In v) { return 1 / (1 + square(v)); });
}

Tensor atan2(const Operand& y, const Operand& x) {
  Op op("atan2", {y.tensor(), x.tensor()});
  op.save(y.tensor());
  op.save(x.tensor());
  const double number = y.is_number() ? y.real() : x.real();
  return op.finish(evaluate_binary(op, BinaryFunction::atan2, y, x), [number](Backward& b) {
    const Tensor grad = b.grad();
    const auto saved = [&](int slot) {
      const Tensor operand = b.saved(slot);
      return operand.defined() ? in_fp32(operand) : full({}, number, DType::float32, grad.device());
    };
    const Tensor rise = saved(0);
    const Tensor run = saved(1);
    const Tensor rise_squared = square(rise);
    const Tensor radius_squared = rise_squared + square(run);
    const Tensor share = grad / where(radius_squared == 0, 1, radius_squared);
    if (b.needs_grad(0)) b.set_grad(0, share * run);
    if (b.needs_grad(1)) b.set_grad(1, share * -rise);
  });
}

Tensor sinh(In x) { return with_derivative("sinh", x, hyperbolic_sine, cosh); }
Tensor cosh(In x) { return with_derivative("cosh", x, hyperbolic_cosine, sinh); }

Tensor asinh(In x) {
  return with_derivative("asinh", x, area_sine, [](In v) { return rsqrt(1 + square(v)); });
}

Tensor acosh(In x) {
  return with_derivative("acosh", x, area_cosine, [](In v) {
    const Tensor excess = v - 1;
    return rsqrt(excess * (v + 1));
  });
}

Tensor atanh(In x) {
  const auto area_tangent = [](In v) {
    const Tensor rising = log1p(v);
    return (rising - log1p(-v)) * 0.5;
  };
  return with_derivative("atanh", x, area_tangent, [](In v) { return 1 / one_minus_square(v); });
}

}  // namespace lockstep

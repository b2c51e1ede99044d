// The reductions that are made of simpler ones. They compute in fp32 and round once.
#include <algorithm>
#include <cmath>

#include "autograd/ops/axes.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"

namespace lockstep {
namespace {

/// Checks the axes in the name of the op, and counts the elements behind each result.
int64_t reduced_count(const char* name, const Tensor& x, const Shape& list) {
  return AxisSet(Op(name, {}), list, x.dim()).count(x.shape());
}

Tensor rounded_for(const Tensor& x, const Tensor& result) {
  return is_floating(x.dtype()) ? result.to(x.dtype()) : result;
}

/// x^p for x >= 0, with a gradient of zero at zero, where it could be infinite.
Tensor power_flat_at_zero(const Tensor& x, double p) {
  const Tensor zero = x == 0;
  return where(zero, 0, pow(where(zero, 1, x), p));
}

Tensor variance(const char* name, const Tensor& x, const Shape& list,
                const VarianceOptions& options) {
  const auto count = static_cast<double>(reduced_count(name, x, list));
  const Tensor wide = x.to(DType::float32);
  const Tensor squares = square(wide - wide.mean(list, true)).sum(list, options.keepdim);
  return squares / std::max(count - options.correction, 0.0);
}

}  // namespace

Tensor var(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  return rounded_for(x, variance("var", x, axes.of(x), options));
}

Tensor stddev(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  return rounded_for(x, power_flat_at_zero(variance("stddev", x, axes.of(x), options), 0.5));
}

Tensor norm(const Tensor& x, double p, const Axes& axes, bool keepdim) {
  if (!(p > 0)) fail_op(Op("norm", {}), "the order is {}, but must be positive", p);
  const Shape list = axes.of(x);
  const bool is_empty = reduced_count("norm", x, list) == 0;
  const Tensor wide = x.to(DType::float32);
  if (p == 1 || is_empty) return rounded_for(x, abs(wide).sum(list, keepdim));
  if (std::isinf(p)) return rounded_for(x, amax(abs(wide), list, keepdim));
  const Tensor powers = p == 2 ? square(wide) : power_flat_at_zero(abs(wide), p);
  return rounded_for(x, power_flat_at_zero(powers.sum(list, keepdim), 1 / p));
}

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdim) {
  const Shape list = axes.of(x);
  const bool is_empty = reduced_count("logsumexp", x, list) == 0;
  const Tensor wide = x.to(DType::float32);
  if (is_empty) return rounded_for(x, log(wide.sum(list, keepdim)));
  // The result does not depend on the shift, so the shift needs no gradient.
  const Tensor largest = amax(wide.detach(), list, true);
  const Tensor shift = where(isfinite(largest), largest, 0);
  const Tensor total = exp(wide - shift).sum(list, keepdim);
  const Tensor offset = shift.view(total.shape());
  return rounded_for(x, log(total) + offset);
}

}  // namespace lockstep

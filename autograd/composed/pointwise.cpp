#include "lockstep/autograd/ops/pointwise.hpp"

#include <numbers>

#include "autograd/composed/operands.hpp"
#include "lockstep/autograd/ops/math.hpp"

namespace lockstep {
namespace {

Tensor logarithm(const char* name, const Tensor& x, double base, double log_of_base) {
  Op op(name, {x});
  op.save(x);
  return op.finish(evaluate_binary(op, BinaryFunction::logarithm, x, base),
                   [log_of_base](Backward& b) {
                     b.set_grad(0, b.grad() / (in_fp32(b.saved(0)) * log_of_base));
                   });
}

}  // namespace

Tensor log2(const Tensor& x) { return logarithm("log2", x, 2, std::numbers::ln2); }
Tensor log10(const Tensor& x) { return logarithm("log10", x, 10, std::numbers::ln10); }

Tensor trunc(const Tensor& x) {
  const Tensor rounded_up = ceil(x);
  return where(x < 0, rounded_up, floor(x));
}

Tensor isinf(const Tensor& x) {
  const Tensor finite = isfinite(x);
  return logical_not(logical_or(finite, isnan(x)));
}

Tensor clamp(const Tensor& x, const Tensor& low, const Tensor& high) {
  if (!low.defined() && !high.defined()) refuse("clamp", "neither bound is defined; give one");
  const Tensor raised = low.defined() ? where(logical_or(x < low, isnan(low)), low, x) : x;
  return high.defined() ? where(logical_or(raised > high, isnan(high)), high, raised) : raised;
}

Tensor hardtanh(const Tensor& x, double low, double high) {
  if (!(low <= high))
    refuse("hardtanh", "the bounds are {} and {}; give the lower first", low, high);
  const Tensor inside = logical_and(x > low, x < high);
  return where(inside, x, clamp(x.detach(), low, high));
}

}  // namespace lockstep

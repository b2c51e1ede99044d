#include "lockstep/autograd/ops/compare.hpp"

#include "autograd/ops/elementwise.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"

namespace lockstep {
namespace {

Tensor extreme(const char* name, Formula formula, const Operand& x, const Operand& y) {
  Op op(name, {x.tensor(), y.tensor()});
  op.save(x.tensor());
  op.save(y.tensor());
  const double number = x.is_number() ? x.real() : y.real();
  return op.finish(evaluate(op, formula, {x, y}), [formula, number](Backward& b) {
    const Operand sides[] = {saved_or(b, 0, number), saved_or(b, 1, number)};
    const Tensor share = where(sides[0] == sides[1], b.grad() / 2, b.grad());
    for (int input : {0, 1}) {
      if (!b.needs_grad(input)) continue;
      const Operand& own = sides[input];
      const Operand& other = sides[1 - input];
      b.set_grad(input, where(formula == Formula::maximum ? own < other : own > other, 0, share));
    }
  });
}

bool holds_everywhere(const Tensor& truths) {
  return truths.sum().item<int64_t>() == truths.numel();
}

}  // namespace

Tensor eq(const Operand& a, const Operand& b) { return evaluate("eq", Formula::equal, {a, b}); }
Tensor ne(const Operand& a, const Operand& b) { return evaluate("ne", Formula::not_equal, {a, b}); }
Tensor lt(const Operand& a, const Operand& b) { return evaluate("lt", Formula::less, {a, b}); }
Tensor le(const Operand& a, const Operand& b) {
  return evaluate("le", Formula::less_equal, {a, b});
}
Tensor gt(const Operand& a, const Operand& b) { return evaluate("gt", Formula::less, {b, a}); }
Tensor ge(const Operand& a, const Operand& b) {
  return evaluate("ge", Formula::less_equal, {b, a});
}

Tensor logical_and(const Tensor& a, const Tensor& b) {
  return evaluate("logical_and", Formula::both, {a, b});
}

Tensor logical_or(const Tensor& a, const Tensor& b) {
  return evaluate("logical_or", Formula::either, {a, b});
}

Tensor logical_xor(const Tensor& a, const Tensor& b) {
  return evaluate("logical_xor", Formula::one_of, {a, b});
}

Tensor logical_not(const Tensor& x) { return evaluate("logical_not", Formula::equal, {x, 0}); }
Tensor isnan(const Tensor& x) { return evaluate("isnan", Formula::not_equal, {x, x}); }
Tensor isfinite(const Tensor& x) { return evaluate("isfinite", Formula::is_finite, {x}); }

Tensor where(const Tensor& condition, const Operand& x, const Operand& y) {
  Op op("where", {condition, x.tensor(), y.tensor()});
  require_mask(op, condition);
  op.save(condition);
  return op.finish(evaluate(op, Formula::select, {condition, x, y}), [](Backward& b) {
    if (b.needs_grad(1)) b.set_grad(1, where(b.saved(0), b.grad(), 0));
    if (b.needs_grad(2)) b.set_grad(2, where(b.saved(0), 0, b.grad()));
  });
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, double value) {
  Op op("masked_fill", {x, mask});
  require_mask(op, mask);
  const Operand filler = number_for(x, value);
  require_result_fits(op, x, Formula::select, {mask, filler, x});
  op.save(mask);
  return op.finish(evaluate(op, Formula::select, {mask, filler, x}),
                   [](Backward& b) { b.set_grad(0, where(b.saved(0), 0, b.grad())); });
}

Tensor maximum(const Operand& a, const Operand& b) {
  return extreme("maximum", Formula::maximum, a, b);
}

Tensor minimum(const Operand& a, const Operand& b) {
  return extreme("minimum", Formula::minimum, a, b);
}

Tensor clamp(const Tensor& x, double low, double high) {
  Op op("clamp", {x});
  op.save(x);
  Tensor out = evaluate(op, Formula::clamp, {x, bound_for(x, low), bound_for(x, high)});
  return op.finish(std::move(out), [low, high](Backward& b) {
    const Tensor input = b.saved(0);
    b.set_grad(0, where(logical_and(input >= low, input <= high), b.grad(), 0));
  });
}

bool equal(const Tensor& a, const Tensor& b) {
  const Op op("equal", {a, b});
  return a.shape() == b.shape() && holds_everywhere(a == b);
}

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol) {
  const Op op("allclose", {a, b});
  broadcast_shapes(op, a.shape(), b.shape());
  const Tensor expected = b.to(DType::float32);
  const Tensor error = evaluate(op, Formula::abs, {a.to(DType::float32) - expected});
  const Tensor allowed = evaluate(op, Formula::abs, {expected}) * rtol + atol;
  return holds_everywhere(logical_or(a == b, logical_and(isfinite(error), error <= allowed)));
}

}  // namespace lockstep

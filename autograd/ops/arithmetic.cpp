#include "lockstep/autograd/ops/arithmetic.hpp"

#include "autograd/ops/elementwise.hpp"

namespace lockstep {

Tensor add(const Operand& x, const Operand& y) {
  Op op("add", {x.tensor(), y.tensor()});
  return op.finish(evaluate(op, Formula::add, {x, y}), [](Backward& b) {
    for (int input : {0, 1}) {
      if (b.needs_grad(input)) b.set_grad(input, b.grad());
    }
  });
}

Tensor sub(const Operand& x, const Operand& y) {
  Op op("sub", {x.tensor(), y.tensor()});
  return op.finish(evaluate(op, Formula::subtract, {x, y}), [](Backward& b) {
    if (b.needs_grad(0)) b.set_grad(0, b.grad());
    if (b.needs_grad(1)) b.set_grad(1, -b.grad());
  });
}

Tensor mul(const Operand& x, const Operand& y) {
  Op op("mul", {x.tensor(), y.tensor()});
  op.save(op.needs_grad(1) ? x.tensor() : Tensor());
  op.save(op.needs_grad(0) ? y.tensor() : Tensor());
  const double number = x.is_number() ? x.real() : y.real();
  return op.finish(evaluate(op, Formula::multiply, {x, y}), [number](Backward& b) {
    for (int input : {0, 1}) {
      if (b.needs_grad(input)) b.set_grad(input, b.grad() * saved_or(b, 1 - input, number));
    }
  });
}

Tensor div(const Operand& x, const Operand& y) {
  Op op("div", {x.tensor(), y.tensor()});
  op.save(op.needs_grad(1) ? x.tensor() : Tensor());
  op.save(y.tensor());
  const double number = x.is_number() ? x.real() : y.real();
  return op.finish(evaluate(op, Formula::divide, {x, y}), [number](Backward& b) {
    const Operand divisor = saved_or(b, 1, number);
    const Tensor scaled = b.grad() / divisor;
    if (b.needs_grad(0)) b.set_grad(0, scaled);
    if (!b.needs_grad(1)) return;
    const Tensor quotient = saved_or(b, 0, number) / divisor;
    b.set_grad(1, -scaled * quotient);
  });
}

Tensor neg(const Tensor& x) {
  Op op("neg", {x});
  return op.finish(evaluate(op, Formula::negate, {x}),
                   [](Backward& b) { b.set_grad(0, -b.grad()); });
}

Tensor square(const Tensor& x) {
  Op op("square", {x});
  op.save(x);
  return op.finish(evaluate(op, Formula::multiply, {x, x}),
                   [](Backward& b) { b.set_grad(0, b.grad() * (b.saved(0) * 2)); });
}

}  // namespace lockstep

#include "lockstep/autograd/ops/division.hpp"

#include "autograd/composed/operands.hpp"

namespace lockstep {
namespace {

Tensor whole_quotient(const char* name, BinaryFunction function, const Operand& a,
                      const Operand& b) {
  Op op(name, {a.tensor(), b.tensor()});
  return op.finish(evaluate_binary(op, function, a, b), [](Backward& rule) {
    for (const int input : {0, 1}) {
      if (rule.needs_grad(input)) rule.set_grad(input, zeros_like(rule.grad()));
    }
  });
}

Tensor division_rest(const char* name, BinaryFunction function, BinaryFunction quotient,
                     const Operand& a, const Operand& b) {
  Op op(name, {a.tensor(), b.tensor()});
  op.save(op.needs_grad(1) ? evaluate_binary(op, quotient, a, b) : Tensor());
  return op.finish(evaluate_binary(op, function, a, b), [](Backward& rule) {
    rule.set_grad(0, rule.grad());
    if (rule.needs_grad(1)) rule.set_grad(1, rule.grad() * -rule.saved(0));
  });
}

}  // namespace

Tensor floor_divide(const Operand& a, const Operand& b) {
  return whole_quotient("floor_divide", BinaryFunction::floor_divide, a, b);
}

Tensor trunc_divide(const Operand& a, const Operand& b) {
  return whole_quotient("trunc_divide", BinaryFunction::trunc_divide, a, b);
}

Tensor remainder(const Operand& a, const Operand& b) {
  return division_rest("remainder", BinaryFunction::remainder, BinaryFunction::floor_divide, a, b);
}

Tensor fmod(const Operand& a, const Operand& b) {
  return division_rest("fmod", BinaryFunction::fmod, BinaryFunction::trunc_divide, a, b);
}

}  // namespace lockstep

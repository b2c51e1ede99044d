#include "lockstep/autograd/ops/bitwise.hpp"

#include "autograd/composed/operands.hpp"

namespace lockstep {

Tensor bitwise_and(const Operand& a, const Operand& b) {
  return evaluate_binary(Op("bitwise_and", {a.tensor(), b.tensor()}), BinaryFunction::bitwise_and,
                         a, b);
}

Tensor bitwise_or(const Operand& a, const Operand& b) {
  return evaluate_binary(Op("bitwise_or", {a.tensor(), b.tensor()}), BinaryFunction::bitwise_or, a,
                         b);
}

Tensor bitwise_xor(const Operand& a, const Operand& b) {
  return evaluate_binary(Op("bitwise_xor", {a.tensor(), b.tensor()}), BinaryFunction::bitwise_xor,
                         a, b);
}

Tensor bitwise_not(const Tensor& x) {
  if (x.dtype() == DType::boolean) return logical_not(x);
  return evaluate_binary(Op("bitwise_not", {x}), BinaryFunction::bitwise_xor, x, -1);
}

}  // namespace lockstep

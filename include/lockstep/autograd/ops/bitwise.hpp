// Operations on the bits of integers and bools. Shapes broadcast.
#pragma once

#include "lockstep/autograd/ops/operand.hpp"

namespace lockstep {

Tensor bitwise_and(const Operand& a, const Operand& b);
Tensor bitwise_or(const Operand& a, const Operand& b);
Tensor bitwise_xor(const Operand& a, const Operand& b);
Tensor bitwise_not(const Tensor& x);

}  // namespace lockstep

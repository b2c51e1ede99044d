// Whole quotients and what they leave. Integers are exact, and an integer divisor of 0 is an error.
#pragma once

#include "lockstep/autograd/ops/operand.hpp"

namespace lockstep {

/// Rounded down, as by Python's `//`.
Tensor floor_divide(const Operand& a, const Operand& b);
/// Rounded towards zero.
Tensor trunc_divide(const Operand& a, const Operand& b);
/// With the sign of `b`, as by Python's `%`.
Tensor remainder(const Operand& a, const Operand& b);
/// With the sign of `a`.
Tensor fmod(const Operand& a, const Operand& b);

}  // namespace lockstep

// Circular and hyperbolic functions. `sin`, `cos` and `tanh` are in math.hpp.
#pragma once

#include "lockstep/autograd/ops/operand.hpp"

namespace lockstep {

Tensor tan(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
/// The angle of the point (x, y), from -π to π.
Tensor atan2(const Operand& y, const Operand& x);

Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);

}  // namespace lockstep

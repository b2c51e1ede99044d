#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// Functions of the operands a, b and c. True is 1, and anything but 0 is true. A NaN in a numeric
/// operand gives NaN, except in predicates and `sign`.
enum class Formula : uint8_t {
  // Predicates, in integers or in floats.
  equal,
  not_equal,
  less,
  less_equal,
  both,    // a and b
  either,  // a or b
  one_of,  // a xor b
  is_finite,

  // Numbers, in integers, which wrap around, or in floats.
  add,
  add_scaled,  // a + b c, rounded once
  subtract,
  multiply,
  power,  // a^b; in integers, 1 / a^-b truncated for b < 0
  maximum,
  minimum,
  clamp,           // minimum(maximum(a, b), c)
  select,          // a ? b : c
  where_positive,  // a > 0 ? b : 0
  negate,
  abs,
  sign,
  floor,
  ceil,
  round,  // ties to even

  // In floats alone.
  divide,
  exp,
  expm1,
  log,
  log1p,
  sqrt,
  rsqrt,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  silu,
  gelu,        // a (1 + erf(a / sqrt(2))) / 2
  gelu_tanh,   // a (1 + tanh(sqrt(2 / pi) (a + 0.044715 a^3))) / 2
  leaky_relu,  // a > 0 ? a : b a
  elu,         // a > 0 ? a : b expm1(a)
  softplus,    // log1p(exp(b a)) / b, without overflow

  // b times the derivative at the input a, whose parameter is c.
  silu_backward,
  gelu_backward,
  gelu_tanh_backward,
  leaky_relu_backward,
  elu_backward,
  softplus_backward,

  // b times the derivative where the output is a.
  tanh_backward,
  sigmoid_backward,
};

constexpr bool is_predicate(Formula formula) { return formula < Formula::add; }
constexpr bool needs_floats(Formula formula) { return formula >= Formula::divide; }

/// out = formula(a, b, c). The views have one shape, and any strides and types. `out` may be the
/// very same elements as an operand, but overlaps none otherwise.
struct Elementwise {
  static constexpr const char* kName = "elementwise";

  /// A view or, where that is absent, one number in both forms.
  struct Operand {
    View view;
    float real = 0;
    int64_t whole = 0;
  };

  Formula formula;
  bool in_integers;  // compute in int64 instead of fp32
  int operand_count;
  Operand operands[3];
  View out;
};

}  // namespace lockstep::kernels

// Functions of two numbers that no chain of elementwise formulas gives exactly. They are rarely
// hot, so both devices run one scalar formula, made of operations that IEEE 754 fixes.
#pragma once

#include <cmath>

#include "kernels/launch.hpp"
#include "runtime/portable.hpp"

namespace lockstep::kernels {

enum class BinaryFunction : uint8_t {
  // In integers or in floats. An integer b of 0 is an error.
  floor_divide,
  trunc_divide,
  remainder,  // with the sign of b
  fmod,       // with the sign of a

  // In integers alone.
  bitwise_and,
  bitwise_or,
  bitwise_xor,

  // In floats alone.
  atan2,
  logarithm,  // of a, to the base b
};

/// out = function(a, b). All are contiguous, and all fp32 or all int64. An operand has as many
/// elements as `out`, or one.
struct Binary {
  static constexpr const char* kName = "binary";
  BinaryFunction function;
  View a;
  View b;
  View out;
  const char* op;  // for errors
};

namespace binary {

inline constexpr const char* kZeroDivisor =
    "{0}: an integer is divided by zero; mask such divisors, or convert to fp32";

LOCKSTEP_PORTABLE double angle(double y, double x) {
  constexpr double kPi = 3.14159265358979323846;
  if (y != y || x != x) return y + x;
  const double rise = ::fabs(y), run = ::fabs(x);
  double slope = rise == run ? (rise == 0 ? 0 : 1) : rise < run ? rise / run : run / rise;
  for (int halving = 0; halving < 2; ++halving) slope /= 1 + ::sqrt(1 + slope * slope);
  double series = 0;
  for (int power = 19; power > 0; power -= 2) series = 1.0 / power - slope * slope * series;
  double result = 4 * slope * series;
  if (rise > run) result = kPi / 2 - result;
  return ::copysign(::copysign(1.0, x) < 0 ? kPi - result : result, y);
}

LOCKSTEP_PORTABLE double binary_logarithm(double x) {
  constexpr double kLog2OfE = 1.44269504088896340736;
  if (!(x > 0 && x < INFINITY)) return x == 0 ? -INFINITY : x < 0 ? NAN : x;
  int exponent = 0;
  double fraction = ::frexp(x, &exponent);
  if (fraction < 0.75) {
    fraction *= 2;
    --exponent;
  }
  const double ratio = (fraction - 1) / (fraction + 1);
  double series = 0;
  for (int power = 19; power > 0; power -= 2) series = 1.0 / power + ratio * ratio * series;
  return exponent + 2 * kLog2OfE * ratio * series;
}

LOCKSTEP_PORTABLE bool is_defined(BinaryFunction, float) { return true; }
LOCKSTEP_PORTABLE bool is_defined(BinaryFunction function, int64_t b) {
  return b != 0 || function >= BinaryFunction::bitwise_and;
}

LOCKSTEP_PORTABLE float apply(BinaryFunction function, float a, float b) {
  if (function == BinaryFunction::atan2) return static_cast<float>(angle(a, b));
  if (function == BinaryFunction::logarithm) {
    return static_cast<float>(binary_logarithm(a) / binary_logarithm(b));
  }
  if (function == BinaryFunction::trunc_divide) return ::truncf(a / b);
  const float rest = ::fmodf(a, b);
  if (function == BinaryFunction::fmod) return rest;
  const bool crosses_zero = rest != 0 && (rest < 0) != (b < 0);
  if (function == BinaryFunction::remainder) return crosses_zero ? rest + b : rest;
  return b == 0 ? a / b : ::roundf((a - rest) / b) - (crosses_zero ? 1.0F : 0.0F);
}

LOCKSTEP_PORTABLE int64_t apply(BinaryFunction function, int64_t a, int64_t b) {
  if (function == BinaryFunction::bitwise_and) return a & b;
  if (function == BinaryFunction::bitwise_or) return a | b;
  if (function == BinaryFunction::bitwise_xor) return a ^ b;
  // The least integer over -1 would trap; it wraps around instead.
  const int64_t quotient = b == -1 ? static_cast<int64_t>(0 - static_cast<uint64_t>(a)) : a / b;
  const int64_t rest = b == -1 ? 0 : a % b;
  if (function == BinaryFunction::trunc_divide) return quotient;
  if (function == BinaryFunction::fmod) return rest;
  const bool crosses_zero = rest != 0 && (rest < 0) != (b < 0);
  if (function == BinaryFunction::remainder) return crosses_zero ? rest + b : rest;
  return crosses_zero ? quotient - 1 : quotient;
}

/// A Binary as plain values.
template <class T>
struct Loop {
  BinaryFunction function;
  const T* a;
  const T* b;
  T* out;
  int64_t a_step, b_step, count;

  explicit Loop(const Binary& k)
      : function(k.function),
        a(k.a.data<T>()),
        b(k.b.data<T>()),
        out(k.out.data<T>()),
        a_step(k.a.numel() == 1 ? 0 : 1),
        b_step(k.b.numel() == 1 ? 0 : 1),
        count(k.out.numel()) {}

  /// False where it would divide by zero.
  LOCKSTEP_PORTABLE bool compute(int64_t i) const {
    const bool defined = is_defined(function, b[i * b_step]);
    out[i] = defined ? apply(function, a[i * a_step], b[i * b_step]) : 0;
    return defined;
  }
};

}  // namespace binary
}  // namespace lockstep::kernels

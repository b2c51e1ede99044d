#include <algorithm>
#include <type_traits>

#include "kernels/elementwise/cpu/formulas.hpp"
#include "runtime/fail.hpp"

namespace lockstep::kernels::cpu {
namespace {

using I = int64_t;
using U = uint64_t;  // where a result may wrap around

template <class Scalar>
BlockFunction<I> each(Scalar) {
  return [](const I* a, const I* b, const I* c, I* out, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<Scalar, I>) {
        out[i] = static_cast<I>(Scalar()(a[i]));
      } else if constexpr (std::is_invocable_v<Scalar, I, I>) {
        out[i] = static_cast<I>(Scalar()(a[i], b[i]));
      } else {
        out[i] = static_cast<I>(Scalar()(a[i], b[i], c[i]));
      }
    }
  };
}

U power(I base, I exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  U result = 1;
  for (U factor = base, rest = exponent; rest != 0; rest /= 2, factor *= factor) {
    if (rest % 2 == 1) result *= factor;
  }
  return result;
}

}  // namespace

BlockFunction<int64_t> integer_function(Formula formula) {
  using enum Formula;
  // clang-format off
  switch (formula) {
    case equal: return each([](I a, I b) { return a == b; });
    case not_equal: return each([](I a, I b) { return a != b; });
    case less: return each([](I a, I b) { return a < b; });
    case less_equal: return each([](I a, I b) { return a <= b; });
    case both: return each([](I a, I b) { return a != 0 && b != 0; });
    case either: return each([](I a, I b) { return a != 0 || b != 0; });
    case one_of: return each([](I a, I b) { return (a != 0) != (b != 0); });
    case is_finite: return each([](I) { return true; });
    case add: return each([](U a, U b) { return a + b; });
    case add_scaled: return each([](U a, U b, U c) { return a + b * c; });
    case subtract: return each([](U a, U b) { return a - b; });
    case multiply: return each([](U a, U b) { return a * b; });
    case Formula::power: return each([](I a, I b) { return cpu::power(a, b); });
    case maximum: return each([](I a, I b) { return std::max(a, b); });
    case minimum: return each([](I a, I b) { return std::min(a, b); });
    case clamp: return each([](I a, I b, I c) { return std::min(std::max(a, b), c); });
    case select: return each([](I a, I b, I c) { return a != 0 ? b : c; });
    case where_positive: return each([](I a, I b) { return a > 0 ? b : 0; });
    case negate: return each([](U a) { return -a; });
    case abs: return each([](I a) { return a < 0 ? -U(a) : U(a); });
    case sign: return each([](I a) { return (a > 0) - (a < 0); });
    case floor: case ceil: case round: return each([](I a) { return a; });
    default: fail("formula number {} has no form in integers", static_cast<int>(formula));
  }
  // clang-format on
}

}  // namespace lockstep::kernels::cpu

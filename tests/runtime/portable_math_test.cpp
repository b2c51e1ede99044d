// The C library's long double functions are the reference.
#include "runtime/portable_math.hpp"

#include <cfloat>
#include <cmath>
#include <random>

#include "tests/support/catch.hpp"

namespace lockstep::testing::portable_math_test {

/// In units of the last place. Any disagreement about zeros, infinities or NaNs is infinite.
template <class Real>
double error_of(Real found, long double exact) {
  const auto nearest = static_cast<Real>(exact);
  if (std::isnan(exact) || std::isnan(found))
    return std::isnan(exact) && std::isnan(found) ? 0 : INFINITY;
  if (std::signbit(found) != std::signbit(nearest)) return INFINITY;
  if (std::isinf(nearest) || exact == 0) return found == nearest ? 0 : INFINITY;
  const Real unit = std::max(std::ldexp(std::numeric_limits<Real>::epsilon(), std::ilogb(exact)),
                             std::numeric_limits<Real>::denorm_min());
  return static_cast<double>(std::abs(found - exact) / unit);
}

template <class Real>
std::vector<Real> special_values() {
  using Limits = std::numeric_limits<Real>;
  std::vector<Real> values{Limits::quiet_NaN()};
  for (const Real size : {Real{0}, Limits::denorm_min(), Limits::min(), Real{0.5}, Real{1}, Real{2},
                          Real{3}, Real{1e18}, Limits::max(), Limits::infinity()}) {
    values.insert(values.end(), {size, -size});
  }
  return values;
}

template <class Real>
std::vector<Real> arguments() {
  std::mt19937_64 random(1);
  std::uniform_real_distribution<Real> any(-1, 1);
  std::vector<Real> values = special_values<Real>();
  for (int i = 1; i < 3000; ++i) {
    const Real exponent = any(random) * (std::numeric_limits<Real>::max_exponent - 1);
    values.insert(values.end(),
                  {any(random) * 2, any(random) * 100, any(random) * 750, 1 + any(random) / 1024,
                   std::ldexp(any(random), static_cast<int>(exponent)),
                   static_cast<Real>(i * std::acos(0.0L))});
  }
  return values;
}

template <class Real>
void check_accuracy(double tight, double loose) {
  const std::vector<Real> values = arguments<Real>();
  const auto worst = [&](Real (*ours)(Real), long double (*exact)(long double)) {
    double error = 0;
    for (const Real x : values) error = std::max(error, error_of(ours(x), exact(x)));
    return error;
  };
  CHECK(worst(portable::exp, expl) <= tight);
  CHECK(worst(portable::log, logl) <= tight);
  CHECK(worst(portable::expm1, expm1l) <= loose);
  CHECK(worst(portable::log1p, log1pl) <= loose);
  CHECK(worst(portable::sin, sinl) <= loose);
  CHECK(worst(portable::cos, cosl) <= loose);
  CHECK(worst(portable::tanh, tanhl) <= loose);

  double of_power = 0;
  const auto raise = [&](Real base, Real exponent) {
    of_power = std::max(of_power, error_of(portable::pow(base, exponent), powl(base, exponent)));
  };
  for (const Real base : special_values<Real>()) {
    for (const Real exponent : special_values<Real>()) raise(base, exponent);
  }
  for (size_t i = 1; i < values.size(); ++i) {
    raise(std::abs(values[i - 1]), values[i]);
    raise(values[i], std::round(values[i - 1]));
  }
  CHECK(of_power <= tight);
}

TEST_CASE("portable doubles are within their stated errors") { check_accuracy<double>(1, 3); }

TEST_CASE("portable floats are all but the nearest") { check_accuracy<float>(0.501, 0.501); }

TEST_CASE("a power that a double can hold is exact") {
  for (const double base : {2.0, 3.0, 10.0, 1000.0, 1024.0}) {
    double power = 1;
    for (double exponent = 0; power < 0x1p53; ++exponent, power *= base) {
      REQUIRE(portable::pow(base, exponent) == power);
    }
  }
}

}  // namespace lockstep::testing::portable_math_test

// Any change here changes results: see kArithmeticVersion in zero/environment.cpp.
#include "runtime/portable_math.hpp"

#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>

static_assert(FLT_EVAL_METHOD == 0, "each operation must round to its own type");

namespace lockstep::portable {
namespace {

/// The exact sum of two doubles, for about twice their precision.
struct Wide {
  double high;
  double low = 0;
};

Wide exact_sum(double a, double b) {
  const double sum = a + b;
  const double of_b = sum - a;
  return {sum, (a - (sum - of_b)) + (b - of_b)};
}

/// Dekker's method, since some CPUs have no fused multiply-add.
Wide exact_product(double a, double b) {
  const auto upper_half = [](double x) {
    const double spread = x * (0x1p27 + 1);
    return spread - (spread - x);
  };
  const double a1 = upper_half(a), a2 = a - a1;
  const double b1 = upper_half(b), b2 = b - b1;
  const double product = a * b;
  return {product, a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2};
}

Wide times(Wide a, Wide b) {
  const Wide product = exact_product(a.high, b.high);
  return {product.high, product.low + (a.high * b.low + a.low * b.high)};
}

/// 1 / first!, 1 / (first + step)!, ...
template <int kTerms>
constexpr std::array<double, kTerms> inverse_factorials(int first, int step) {
  std::array<double, kTerms> terms{};
  for (int i = 0; i < kTerms; ++i) {
    double factorial = 1;
    for (int n = 2; n <= first + i * step; ++n) factorial *= n;
    terms[i] = 1 / factorial;
  }
  return terms;
}

/// 2 / first, 2 / (first + 2), ...
template <int kTerms>
constexpr std::array<double, kTerms> atanh_terms(int first) {
  std::array<double, kTerms> terms{};
  for (int i = 0; i < kTerms; ++i) terms[i] = 2.0 / (first + 2 * i);
  return terms;
}

/// Even and odd terms are summed apart, which halves the wait.
template <auto kTerms>
double series(double x) {
  constexpr int kCount = kTerms.size();
  static_assert(kCount % 2 == 0);
  double even = kTerms[kCount - 2];
  double odd = kTerms[kCount - 1];
#pragma GCC unroll 8
  for (int i = kCount - 4; i >= 0; i -= 2) {
    even = even * (x * x) + kTerms[i];
    odd = odd * (x * x) + kTerms[i + 1];
  }
  return even + odd * x;
}

constexpr double kLn2High = 0x1.62e42feep-1;  // short, so that its multiples are exact
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
constexpr double kLog2E = 0x1.71547652b82fep0;

double nearest_whole(double x) { return (x + 0x1.8p52) - 0x1.8p52; }

double power_of_two(int64_t n) { return std::bit_cast<double>((n + 1023) << 52); }

double exp_of_wide(Wide x) {
  if (std::isnan(x.high)) return x.high;
  if (std::abs(x.high) > 750) return x.high > 0 ? INFINITY : 0;
  const double n = nearest_whole(x.high * kLog2E);
  const auto [r, rest] = exact_sum(x.high - n * kLn2High, x.low - n * kLn2Low);
  const Wide start = exact_sum(1, r);
  const double curve = r * r * series<inverse_factorials<14>(2, 1)>(r);
  const double result = start.high + (start.low + rest * start.high + curve);
  const auto whole = static_cast<int64_t>(n);
  return result * power_of_two(whole / 2) * power_of_two(whole - whole / 2);
}

/// 2^exponent × mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
struct Binade {
  double exponent;
  double mantissa;
};

Binade binade_of(double x) {
  const bool is_subnormal = x < DBL_MIN;
  const auto bits = std::bit_cast<int64_t>(is_subnormal ? x * 0x1p54 : x);
  const int64_t exponent = (bits - 0x3fe6a09e667f3bcd) >> 52;
  return {static_cast<double>(exponent - (is_subnormal ? 54 : 0)),
          std::bit_cast<double>(bits - (exponent << 52))};
}

bool is_positive_and_finite(double x) { return x > 0 && x < INFINITY; }

/// log(m) = 2 atanh(s), where s = (m - 1) / (m + 1).
Wide wide_log(double x) {
  if (!is_positive_and_finite(x)) return {x == 0 ? -INFINITY : x < 0 ? NAN : x};
  const auto [n, m] = binade_of(x);
  const Wide divisor = exact_sum(m, 1);
  Wide s{(m - 1) / divisor.high};
  const Wide back = times(s, divisor);
  s.low = ((m - 1) - back.high - back.low) / divisor.high;
  const Wide square = times(s, s);
  const Wide factor = exact_sum(2.0 / 3, square.high * series<atanh_terms<12>(5)>(square.high));
  constexpr double kRestOfTwoThirds = 0x1.5555555555555p-55;
  const Wide cubic = times(times(square, s), {factor.high, factor.low + kRestOfTwoThirds});
  const Wide of_mantissa = exact_sum(2 * s.high, cubic.high);
  const Wide total = exact_sum(n * kLn2High, of_mantissa.high);
  return exact_sum(total.high, total.low + (of_mantissa.low + 2 * s.low + cubic.low + n * kLn2Low));
}

// These two have about 45 good bits, which is plenty for a float.

double quick_log(double x) {
  const auto [n, m] = binade_of(x);
  const double s = (m - 1) / (m + 1);
  return n * (kLn2High + kLn2Low) + s * series<atanh_terms<10>(1)>(s * s);
}

double quick_exp(double x) {
  if (!(std::abs(x) < 200)) return exp_of_wide({x});
  const double n = nearest_whole(x * kLog2E);
  const double r = x - n * kLn2High - n * kLn2Low;
  return series<inverse_factorials<12>(0, 1)>(r) * power_of_two(static_cast<int64_t>(n));
}

/// quarters × pi / 2 + rest, with a rest of at most about pi / 4.
struct Angle {
  uint64_t quarters;
  double rest;
};

/// The 64 bits of 2 / pi that follow its first `skipped`, which may be as low as -64.
uint64_t bits_of_two_over_pi(int skipped) {
  static constexpr uint64_t kWords[] = {
      0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
      0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
      0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
      0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
      0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};
  const int word = skipped / 64 + 1 - (skipped % 64 < 0 ? 1 : 0);
  const int shift = (skipped + 64) % 64;
  return shift == 0 ? kWords[word] : kWords[word] << shift | kWords[word + 1] >> (64 - shift);
}

/// Payne and Hanek's method: of x × 2 / pi, only the bits that are no whole turns are computed.
Angle reduce_angle(double x) {
  if (std::abs(x) < 0.785) return {0, x};
  if (!std::isfinite(x)) return {0, NAN};
  const auto bits = std::bit_cast<uint64_t>(std::abs(x));
  const __uint128_t mantissa = (bits & ((uint64_t{1} << 52) - 1)) | uint64_t{1} << 52;
  const int skipped = static_cast<int>(bits >> 52) - 1075 - 2;
  __uint128_t turns = (mantissa * bits_of_two_over_pi(skipped) << 64) +
                      mantissa * bits_of_two_over_pi(skipped + 64) +
                      (mantissa * bits_of_two_over_pi(skipped + 128) >> 64);
  if (x < 0) turns = -turns;
  const auto quarters = static_cast<uint64_t>((turns + (__uint128_t{1} << 125)) >> 126);
  const auto fraction = static_cast<__int128_t>(turns << 2);
  const auto high = static_cast<double>(fraction >> 2);
  const auto low = static_cast<double>((fraction >> 2) - static_cast<__int128_t>(high));
  const Wide rest = times({high, low}, {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54});
  return {quarters, (rest.high + rest.low) * 0x1p-126};
}

template <int kTerms>
std::array<double, 2> sine_and_cosine(Angle angle) {
  const double r = angle.rest;
  const double sine = r * (1 - r * r * series<inverse_factorials<kTerms>(3, 2)>(-r * r));
  const double cosine = 1 - r * r * series<inverse_factorials<kTerms>(2, 2)>(-r * r);
  const double quadrants[] = {sine, cosine, -sine, -cosine};
  return {quadrants[angle.quarters % 4], quadrants[(angle.quarters + 1) % 4]};
}

}  // namespace

double exp(double x) { return exp_of_wide({x}); }

double expm1(double x) {
  return std::abs(x) < 0.7 ? x * (1 + x * series<inverse_factorials<16>(2, 1)>(x)) : exp(x) - 1;
}

double log(double x) { return wide_log(x).high; }

double log1p(double x) {
  const Wide sum = exact_sum(1, x);
  if (sum.high == 1) return x;
  const Wide result = wide_log(sum.high);
  return std::isfinite(result.high) ? result.high + (result.low + sum.low / sum.high) : result.high;
}

double pow(double base, double exponent) {
  if (exponent == 0 || base == 1) return 1;
  if (std::isnan(base) || std::isnan(exponent)) return NAN;
  if (std::signbit(base)) {
    const bool is_whole = std::floor(exponent) == exponent;
    if (!is_whole && is_positive_and_finite(-base)) return NAN;
    const bool is_odd = is_whole && std::floor(exponent / 2) != exponent / 2;
    return is_odd ? -pow(-base, exponent) : pow(-base, exponent);
  }
  const Wide logarithm = wide_log(base);
  const double rough = logarithm.high * exponent;
  return exp_of_wide(std::abs(rough) > 750 ? Wide{rough} : times(logarithm, {exponent}));
}

double sin(double x) { return sine_and_cosine<8>(reduce_angle(x))[0]; }
double cos(double x) { return sine_and_cosine<8>(reduce_angle(x))[1]; }

double tanh(double x) {
  if (std::abs(x) > 20) return std::copysign(1.0, x);
  const double grown = expm1(2 * std::abs(x));
  return std::copysign(grown / (grown + 2), x);
}

float exp(float x) { return static_cast<float>(quick_exp(x)); }

float log(float x) {
  return static_cast<float>(is_positive_and_finite(x) ? quick_log(x) : log(double{x}));
}

float pow(float base, float exponent) {
  const bool is_plain = is_positive_and_finite(base) && std::isfinite(exponent);
  return static_cast<float>(is_plain ? quick_exp(quick_log(base) * exponent)
                                     : pow(double{base}, double{exponent}));
}

SineAndCosine sin_cos(float x) {
  const auto reduce_small = [&] {
    const double n = nearest_whole(x * 0x1.45f306dc9c883p-1);
    return Angle{static_cast<uint64_t>(static_cast<int64_t>(n)),
                 x - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34};
  };
  const auto [sine, cosine] =
      sine_and_cosine<6>(std::abs(x) < 1024 ? reduce_small() : reduce_angle(x));
  return {static_cast<float>(sine), static_cast<float>(cosine)};
}

}  // namespace lockstep::portable

// The arithmetic of the ordered sum. Every product and sum is rounded to fp32, with no fused
// multiply-add, so that a factor gives the same bits whether it is applied now or later.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// result = sum * sum_factor + values * factor, or the second term alone where `sum` is absent.
/// All are contiguous and of one size. `values` is fp32 or 16-bit, the others fp32. `result` may be
/// the memory of either operand.
struct Fold {
  static constexpr const char* kName = "fold";
  View result;
  View sum;
  float sum_factor = 1;
  View values;
  float factor = 1;
};

/// A Fold of each term in turn, in one pass over the result. `result` may be the memory of `sum`,
/// or of one of the first two terms.
struct FoldMany {
  static constexpr const char* kName = "fold_many";
  /// A term for each factor, `stride` elements apart.
  struct Terms {
    View first;
    int64_t stride = 0;
    std::span<const float> factors;
  };
  View result;
  View sum;
  float sum_factor = 1;
  std::vector<Terms> terms;
};

/// Shards start on multiples of this many elements.
inline constexpr int64_t kNormChunk = 1024;
inline constexpr int kNormBins = 256;

/// Sums the squares of (values * factors[0]) * factors[1] over each chunk of kNormChunk elements,
/// in fp32 and in one fixed order: element i goes to partial sum i % 32 by a fused multiply-add,
/// and the partial sums are halved (i + 16, then 8, 4, 2, 1). Each chunk's sum is then added
/// exactly: its 24-bit significand (no leading 1 for a subnormal) is added to
/// bins[its biased exponent]. Integer sums do not depend on their order, so neither does the norm
/// on the sharding. The last bin is so non-zero after any non-finite value.
struct SumSquares {
  static constexpr const char* kName = "sum_squares";
  View values;  // contiguous fp32
  float factors[2] = {1, 1};
  View bins;  // kNormBins of int64, added to
};

/// The root of the sum that SumSquares left in `bins`; infinity if a term was not finite.
inline double norm_of_bins(const int64_t* bins) {
  if (bins[kNormBins - 1] != 0) return INFINITY;
  double sum = 0;
  for (int exponent = 0; exponent < kNormBins - 1; ++exponent) {
    sum += std::ldexp(static_cast<double>(bins[exponent]), (exponent == 0 ? 1 : exponent) - 150);
  }
  return std::sqrt(sum);
}

}  // namespace lockstep::kernels

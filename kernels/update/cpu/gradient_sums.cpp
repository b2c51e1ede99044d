#include "kernels/update/gradient_sums.hpp"

#include <bit>

#include "kernels/simd/rows.hpp"
#include "kernels/simd/targets.hpp"
#include "runtime/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/update/cpu/gradient_sums.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::HWY_NAMESPACE {

constexpr int64_t kGrain = 8 * kNormChunk;
constexpr int64_t kPartialSums = 32;

void fold(const Fold& k) {
  parallel_for(k.result.numel(), kGrain, [&](int64_t begin, int64_t end) {
    const Floats factor = splat(k.factor);
    const Floats sum_factor = splat(k.sum_factor);
    float buffer[kNormChunk];
    for (int64_t first = begin; first < end; first += kNormChunk) {
      const int64_t count = std::min(kNormChunk, end - first);
      const float* values = read_row(k.values, first, count, buffer);
      const float* sum = k.sum ? k.sum.data<float>() + first : nullptr;
      float* result = k.result.data<float>() + first;
      for_each_vector(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
        const Floats term = load(values + i, lanes) * factor;
        store(sum ? load(sum + i, lanes) * sum_factor + term : term, result + i, lanes);
      });
    }
  });
}

void fold_many(const FoldMany& k) {
  parallel_for(k.result.numel(), kGrain, [&](int64_t begin, int64_t end) {
    float buffer[kNormChunk];
    float running[kNormChunk];
    for (int64_t first = begin; first < end; first += kNormChunk) {
      const int64_t count = std::min(kNormChunk, end - first);
      const float* sum = k.sum ? k.sum.data<float>() + first : nullptr;
      Floats sum_factor = splat(k.sum_factor);
      for (const FoldMany::Terms& terms : k.terms) {
        for (int64_t n = 0; n < std::ssize(terms.factors); ++n) {
          const float* values = read_row(terms.first, n * terms.stride + first, count, buffer);
          const Floats factor = splat(terms.factors[n]);
          const bool is_last = &terms == &k.terms.back() && n + 1 == std::ssize(terms.factors);
          float* result = is_last ? k.result.data<float>() + first : running;
          for_each_vector(count, [&](int64_t i, int64_t lanes) LOCKSTEP_INLINE {
            const Floats term = load(values + i, lanes) * factor;
            store(sum ? load(sum + i, lanes) * sum_factor + term : term, result + i, lanes);
          });
          sum = result;
          sum_factor = splat(1);
        }
      }
    }
  });
}

float chunk_sum(const float* values, int64_t count, const float (&factors)[2]) {
  constexpr int64_t kVectors = kPartialSums / kLanes;
  const Floats first = splat(factors[0]);
  const Floats second = splat(factors[1]);
  Floats sums[kVectors];
  for (Floats& sum : sums) sum = splat(0);
  int64_t i = 0;
  for (; i + kPartialSums <= count; i += kPartialSums) {
#pragma GCC unroll 8
    for (int64_t v = 0; v < kVectors; ++v) {
      const Floats x = load(values + i + v * kLanes) * first * second;
      sums[v] = hn::MulAdd(x, x, sums[v]);
    }
  }
  float partial[kPartialSums];
#pragma GCC unroll 8
  for (int64_t v = 0; v < kVectors; ++v) store(sums[v], partial + v * kLanes);
  for (; i < count; ++i) {
    const float x = values[i] * factors[0] * factors[1];
    partial[i % kPartialSums] = std::fma(x, x, partial[i % kPartialSums]);
  }
#pragma GCC unroll 5
  for (int64_t half = kPartialSums / 2; half > 0; half /= 2) {
    for (int64_t j = 0; j < half; ++j) partial[j] += partial[j + half];
  }
  return partial[0];
}

void sum_squares(const SumSquares& k) {
  parallel_for(k.values.numel(), kGrain, [&](int64_t begin, int64_t end) {
    int64_t bins[kNormBins] = {};
    for (int64_t first = begin; first < end; first += kNormChunk) {
      const auto bits = std::bit_cast<uint32_t>(
          chunk_sum(k.values.data<float>() + first, std::min(kNormChunk, end - first), k.factors));
      const uint32_t exponent = (bits >> 23) & 0xffU;
      bins[exponent] += (bits & 0x7fffffU) | (exponent != 0 ? 0x800000U : 0);
    }
    for (int bin = 0; bin < kNormBins; ++bin) {
      if (bins[bin] != 0)
        __atomic_fetch_add(k.bins.data<int64_t>() + bin, bins[bin], __ATOMIC_RELAXED);
    }
  });
}

}  // namespace lockstep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels {
LOCKSTEP_REGISTER_SIMD(Fold, fold);
LOCKSTEP_REGISTER_SIMD(FoldMany, fold_many);
LOCKSTEP_REGISTER_SIMD(SumSquares, sum_squares);
}  // namespace lockstep::kernels
#endif

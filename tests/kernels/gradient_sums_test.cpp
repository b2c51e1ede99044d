#include "kernels/update/gradient_sums.hpp"

#include <random>

#include "kernels/simd/rows.hpp"
#include "runtime/half.hpp"
#include "runtime/memory/array.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"

namespace lockstep::gradient_sums_test {
namespace {

using kernels::kNormBins;
using kernels::kNormChunk;

template <class T>
Array array_with(const std::vector<T>& values, DType dtype = DType::float32) {
  Array array = Array::empty({static_cast<int64_t>(values.size())}, dtype, Device::cpu);
  array.upload(values.data());
  return array;
}

template <class T = float>
std::vector<T> values_in(const Array& array) {
  std::vector<T> values(array.numel());
  array.download(values.data());
  return values;
}

/// Of many magnitudes, so that another order of sums would round differently.
std::vector<float> spread_values(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random) * std::exp(2 * normal(random));
  return values;
}

std::vector<int64_t> bins_of(const std::vector<Array>& shards, float first = 1, float second = 1) {
  const Array bins = array_with(std::vector<int64_t>(kNormBins), DType::int64);
  for (const Array& shard : shards) {
    kernels::launch(Device::cpu,
                    kernels::SumSquares{acquire(shard), {first, second}, acquire(bins)});
  }
  return values_in<int64_t>(bins);
}

template <class Half>
void check_conversions(DType dtype) {
  constexpr int kCount = 1 << 16;
  std::vector<uint16_t> bits(kCount);
  for (int i = 0; i < kCount; ++i) bits[i] = i;
  std::vector<float> wide(kCount);
  kernels::to_floats(bits.data(), dtype, wide.data(), kCount);
  std::vector<float> probes;
  int wrong = 0;
  for (int i = 0; i < kCount; ++i) {
    const auto expected = static_cast<float>(std::bit_cast<Half>(bits[i]));
    wrong += std::isnan(expected) ? !std::isnan(wide[i]) : wide[i] != expected;
    if (i == 0) continue;
    const float tie = wide[i - 1] / 2 + wide[i] / 2;
    probes.insert(probes.end(), {wide[i], tie, std::nextafter(tie, 0.0F), wide[i] * 1.001F});
  }
  probes.push_back(1);  // a tail
  std::vector<Half> narrow(probes.size());
  kernels::from_floats(probes.data(), narrow.data(), dtype, std::ssize(probes));
  for (size_t i = 0; i < probes.size(); ++i) {
    wrong += std::isnan(probes[i]) ? !std::isnan(static_cast<float>(narrow[i]))
                                   : narrow[i].bits != Half(probes[i]).bits;
  }
  CHECK(wrong == 0);
}

TEST_CASE("vector conversions agree with the scalar ones on every 16-bit value and tie") {
  testing::for_each_vector_target([] {
    check_conversions<BFloat16>(DType::bfloat16);
    check_conversions<Float16>(DType::float16);
  });
}

TEST_CASE("the fold rounds each product and the sum") {
  const int64_t count = GENERATE(1, 37, 30011);
  const std::vector<float> sum = spread_values(count, 1);
  std::vector<float> values, alone, added;
  std::vector<BFloat16> halves;
  for (const float value : spread_values(count, 2)) {
    values.push_back(static_cast<float>(halves.emplace_back(value)));
    alone.push_back(values.back() * 0.3F);
    added.push_back(sum[added.size()] * 1.7F + alone.back());
  }
  testing::for_each_vector_target([&] {
    for (const Array& term : {array_with(values), array_with(halves, DType::bfloat16)}) {
      const auto fold = [&](bool with_sum) {
        return testing::same_on_any_threads([&] {
          const Array result = array_with(sum);
          kernels::launch(Device::cpu,
                          kernels::Fold{acquire(result), with_sum ? acquire(result) : View(), 1.7F,
                                        acquire(term), 0.3F});
          return values_in(result);
        });
      };
      CHECK((fold(true) == added));
      CHECK((fold(false) == alone));
    }
  });
}

TEST_CASE("a fold of many terms equals one fold after another") {
  const int64_t count = GENERATE(1, 37, 30011);
  const int64_t stride = count + 5;
  const std::vector<float> sum = spread_values(count, 1);
  const std::vector<float> terms = spread_values(4 * stride, 2);
  const std::vector<float> factors = {0.3F, 2.1F, 1, 7.7F};
  std::vector<float> expected = sum;
  for (int64_t i = 0; i < count; ++i) {
    expected[i] *= 1.7F;
    for (int term = 0; term < 4; ++term) expected[i] += terms[term * stride + i] * factors[term];
  }
  testing::for_each_vector_target([&] {
    const std::vector<float> actual = testing::same_on_any_threads([&] {
      const Array result = array_with(sum);
      const Array all = array_with(terms);
      const std::span<const float> each = factors;
      kernels::launch(Device::cpu,
                      kernels::FoldMany{acquire(result),
                                        acquire(result),
                                        1.7F,
                                        {{acquire(all.flat(0, count)), stride, each.first(3)},
                                         {acquire(all.flat(3 * stride, count)), 0, each.last(1)}}});
      return values_in(result);
    });
    CHECK((actual == expected));
  });
}

TEST_CASE("the norm has the same bits on every target and under every sharding") {
  const int64_t count = 40 * kNormChunk + 77;
  const std::vector<float> values = spread_values(count, 3);
  const Array all = array_with(values);
  double squares = 0;
  for (const float value : values) squares += std::pow(value * 0.3 * 7, 2);
  const std::vector<int64_t> bins = bins_of({all}, 0.3F, 7);
  CHECK(kernels::norm_of_bins(bins.data()) == Approx(std::sqrt(squares)).epsilon(3e-7));

  testing::for_each_vector_target([&] {
    testing::same_on_any_threads([&] {
      const int64_t cut = 3 * kNormChunk;
      CHECK((bins_of({all.flat(cut, count - cut), all.flat(0, cut)}, 0.3F, 7) == bins));
      return std::vector<float>();
    });
  });
}

TEST_CASE("the norm is exact for small cases, and infinite after any non-finite value") {
  const auto norm = [](const std::vector<float>& values) {
    return kernels::norm_of_bins(bins_of({array_with(values)}).data());
  };
  CHECK(norm({3, 4}) == 5);
  CHECK(norm({0}) == 0);
  CHECK(norm({0x1p-70F}) == 0x1p-70);  // its square is subnormal
  for (const float bad : {INFINITY, -INFINITY, NAN, -NAN}) CHECK(std::isinf(norm({1, bad, 2})));
}

}  // namespace
}  // namespace lockstep::gradient_sums_test

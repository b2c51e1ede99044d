#include "lockstep/nn/quantize.hpp"

#include <cmath>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "nn/lazy_parameter.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::quantize_test {
namespace {

std::shared_ptr<Linear> frozen_layer(int64_t inputs, int64_t outputs, Quantization format) {
  manual_seed(1);
  auto layer = std::make_shared<Linear>(inputs, outputs);
  layer->requires_grad_(false);
  quantize(*layer, format);
  return layer;
}

TEST_CASE("int8 is within half a step of each block's largest value") {
  const std::vector<float> exact = frozen_layer(37, 9, Quantization::none)->weight.to_vector();
  for_each_vector_target([&] {
    const std::vector<float> rounded = frozen_layer(37, 9, Quantization::int8)->weight.to_vector();
    CHECK(rounded != exact);
    for (size_t first = 0; first < exact.size(); first += 64) {
      const size_t end = std::min(first + 64, exact.size());
      double largest = 0;
      double error = 0;
      for (size_t i = first; i < end; ++i) {
        largest = std::max<double>(largest, std::abs(exact[i]));
        error = std::max<double>(error, std::abs(rounded[i] - exact[i]));
      }
      CHECK(error <= largest / 254 * 1.0001);
    }
  });
}

TEST_CASE("products by tiles have the bits of those with the expanded weight") {
  const Quantization format = GENERATE(Quantization::nf4, Quantization::int8);
  // The last takes several tiles each way, none of whose rows start at a block.
  const auto [inputs, outputs] =
      GENERATE(table<int64_t, int64_t>({{1, 1}, {5, 1}, {64, 64}, {1031, 1100}}));
  CAPTURE(to_string(format), inputs, outputs);
  const auto results = [&, inputs = inputs, outputs = outputs](bool expands_first) {
    const auto layer = frozen_layer(inputs, outputs, format);
    if (expands_first) dequantize(*layer);
    const Tensor x = random_tensor({3, inputs}, 2).requires_grad_();
    const Tensor y = (*layer)(x, random_tensor({3, outputs}, 3)) + (*layer)(x);
    y.backward(random_tensor({3, outputs}, 4));
    return Tensors{y, x.grad()};
  };
  const Tensors tiled = results(false);
  const Tensors whole = results(true);
  CHECK(same_bits(tiled[0], whole[0]));
  CHECK(same_bits(tiled[1], whole[1]));
}

TEST_CASE("any range of a quantized weight can be read before and after its first use") {
  const auto layer = frozen_layer(50, 7, Quantization::nf4);
  const Init unused = present_values(layer->weight);
  const std::vector<float> all = layer->weight.to_vector();
  for (const Init& values : {unused, present_values(layer->weight)}) {
    for (const auto& [first, count] : {std::pair{0, 350}, {63, 2}, {129, 221}, {349, 1}}) {
      std::vector<float> part(count);
      values.fill()(part.data(), first, count, 0);
      CHECK(part == std::vector(all.begin() + first, all.begin() + first + count));
    }
  }
}

TEST_CASE("a quantized weight is never whole in memory") {
  constexpr int64_t kSide = 2048;
  const auto layer = frozen_layer(kSide, kSide, Quantization::nf4);
  const int64_t before = memory_stats().now.total;
  reset_peak_memory();
  (*layer)(ones({1, kSide}));
  CHECK(memory_stats().now.total - before < kSide * kSide * 0.57);
  CHECK(memory_stats().at_peak.total - before < kSide * kSide * 2);
}

TEST_CASE("zeros stay zeros, and what is not finite does not vanish") {
  const Quantization format = GENERATE(Quantization::nf4, Quantization::int8);
  Linear layer(64, 3);
  initialize(layer.weight, Init([](float* values, int64_t first, int64_t count, uint64_t) {
               for (int64_t i = 0; i < count; ++i)
                 values[i] = first + i == 70 ? NAN : first + i == 140 ? INFINITY : 0;
             }));
  layer.requires_grad_(false);
  quantize(layer, format);
  const std::vector<float> values = layer.weight.to_vector();
  CHECK(std::count(values.begin(), values.begin() + 64, 0.0F) == 64);
  CHECK(std::isnan(values[70]));
  CHECK(!std::isfinite(values[140]));
}

TEST_CASE("only frozen weights are quantized, and merging an adapter expands them") {
  Linear layer(70, 6);
  CHECK(quantize(layer, Quantization::nf4) == 0);
  apply_lora(layer, {.rank = 2});
  REQUIRE(quantize(layer, Quantization::nf4) == 1);
  CHECK_THROWS_WITH(layer.weight.zero_(), mentions("dequantize"));
  initialize(layer.parameters().back(), Init::normal(0, 1));
  const Tensor x = random_tensor({2, 70}, 1);
  const Tensor before = layer(x);
  merge_lora(layer);
  check_close(layer(x), before, {1e-4, 1e-4});
  CHECK_NOTHROW(layer.weight.zero_());
}

}  // namespace
}  // namespace lockstep::testing::quantize_test

#include "kernels/quantization/state_blocks.hpp"

#include <cmath>

#include "autograd/tape/arrays.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::state_blocks_test {
namespace {

/// Stored and read back.
Tensor rounded(const Tensor& values, DType type, uint64_t key, int64_t first = 0) {
  const Device device = values.device();
  const Tensor codes = empty(values.shape(), type, device);
  const Tensor scales =
      type == DType::uint8 ? empty({(values.numel() + 255) / 256}, DType::int32, device) : Tensor();
  kernels::launch(device,
                  kernels::PackState{acquire(values), acquire(codes), acquire(scales), key, first});
  if (type != DType::uint8) return codes.to(DType::float32);
  Tensor result = empty_like(values);
  kernels::launch(device, kernels::UnpackState{acquire(codes), acquire(scales), acquire(result)});
  return result;
}

/// Of all sizes over 40 octaves, with signs in every other block.
Tensor spread_values(uint64_t seed, int exponent) {
  std::vector<float> values = random_tensor({1100}, seed).to_vector();
  for (int i = 0; i < 1100; ++i)
    values[i] =
        std::ldexp(i / 256 % 2 == 0 ? values[i] : std::abs(values[i]), exponent - i * 7 % 40);
  return tensor(values);
}

TEST_CASE("state that was read back is stored exactly, with any key, and is a bf16") {
  const DType type = GENERATE(DType::uint8, DType::bfloat16);
  for (const int exponent : {100, 0, -100, -125}) {
    const Tensor once = rounded(spread_values(exponent + 200, exponent), type, 1);
    CHECK(same_bits(rounded(once, type, 2), once));
    CHECK(same_bits(once.to(DType::bfloat16).to(DType::float32), once));
  }
}

TEST_CASE("the rounding of state is one step at most, and right on average") {
  const auto [type, step] =
      GENERATE(table<DType, double>({{DType::uint8, 0x1p-3}, {DType::bfloat16, 0x1p-7}}));
  constexpr int kKeys = 64;
  std::vector<float> exact = random_tensor({300}, 1, 0.01F, 1).to_vector();
  exact[0] = -exact[0];
  const Tensor sum = zeros({300});
  for (int key = 0; key < kKeys; ++key) {
    const Tensor values = rounded(tensor(exact), type, key);
    check_close(values, exact, {step, 0});
    sum.add_(values, 1.0 / kKeys);
  }
  check_close(sum, exact, {step / 4, 0});  // four standard deviations; to the nearest is twice that
}

TEST_CASE("a second moment never becomes zero, and a NaN stays one") {
  CHECK(rounded(tensor({1, 1e-30F, 0}), DType::uint8, 1).to_vector() ==
        std::vector<float>{1, 0x1.4p-32F, 0});
  for (const DType type : {DType::uint8, DType::bfloat16})
    CHECK(std::isnan(rounded(tensor({1, NAN}), type, 1).to_vector()[1]));
}

TEST_CASE("the rounding of state depends on an element's place, not on the piece or the device") {
  const DType type = GENERATE(DType::uint8, DType::bfloat16);
  const Tensor values = spread_values(5, 0);
  const Tensor expected = rounded(values.to(Device::cpu), type, 9);
  for_each_vector_target([&] {
    CHECK(rounded(values.slice(0, 512), type, 9, 512).to_vector() ==
          expected.slice(0, 512).to_vector());
  });
}

}  // namespace
}  // namespace lockstep::testing::state_blocks_test

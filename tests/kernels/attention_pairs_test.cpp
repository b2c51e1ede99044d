// Attention in bf16 has the same bits with VDPBF16PS and without. It calls the kernels themselves,
// since rounding their fp32 results to bf16 would hide most differences.
#include <random>

#include "autograd/ops/dense_view.hpp"
#include "kernels/attention/attention.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/runtime/random.hpp"
#include "tests/kernels/vdpbf16ps_model.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"

namespace lockstep::kernels::attention_pairs_test {

struct Case {
  int64_t tokens;
  int64_t width;
  bool causal = true;
  float scale = 0.3F;
  double size = 1;  // of the elements of queries and keys

  std::vector<uint32_t> bits() const {
    manual_seed(tokens);
    const auto draw = [&](int64_t heads, double factor, DType dtype = DType::bfloat16) {
      return (randn({1, tokens, heads, width}) * factor).to(dtype).transpose(1, 2);
    };
    const Tensor query = draw(2, size);
    const Tensor key = draw(1, size);
    const Tensor value = draw(1, 1);
    const Tensor output = draw(2, 0);
    const Tensor grad_output = draw(2, 1);
    const Tensor log_sum_exp = zeros({1, 2, tokens});
    const Tensor grad_query = draw(2, 0, DType::float32);
    const Tensor grad_key = draw(1, 0, DType::float32);
    const Tensor grad_value = draw(1, 0, DType::float32);
    const AttentionProblem problem{acquire(query), acquire(key), acquire(value), scale, causal};
    launch(Device::cpu, Attention{problem, acquire(output), acquire(log_sum_exp)});
    launch(Device::cpu,
           AttentionGrad{problem, acquire(output), acquire(log_sum_exp), acquire(grad_output),
                         acquire(grad_query), acquire(grad_key), acquire(grad_value)});
    std::vector<uint32_t> all;
    for (const Tensor& result : {output, log_sum_exp, grad_query, grad_key, grad_value}) {
      for (const float element : result.to(DType::float32).to_vector<float>()) {
        all.push_back(std::bit_cast<uint32_t>(element));
      }
    }
    return all;
  }

  void check() const {
    CAPTURE(tokens, width, causal, size);
    const std::vector<uint32_t> expected = bits();
    testing::for_each_vector_target([&] {
      REQUIRE((bits() == expected));
      const WithModelOfVdpbf16ps model;
      ModelOfVdpbf16ps::calls = 0;
      REQUIRE((bits() == expected));
      REQUIRE(ModelOfVdpbf16ps::calls > 0);
    });
  }
};

TEST_CASE("attention gives the same bits with VDPBF16PS") {
  std::mt19937 random(1);
  for (const int64_t width : {1, 7, 16, 33}) {
    Case{static_cast<int64_t>(1 + random() % 70), width, width % 2 == 1}.check();
  }
  Case{270, 3}.check();  // two blocks of keys
}

TEST_CASE("attention keeps the subnormal products that VDPBF16PS would flush") {
  Case{.tokens = 9, .width = 5, .scale = 0x1p126F, .size = 0x1p-64}.check();
}

}  // namespace lockstep::kernels::attention_pairs_test

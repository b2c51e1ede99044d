// Attention on cuda against the CPU, with its gradients.
#include "lockstep/autograd/ops/attention.hpp"

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "runtime/philox.hpp"
#include "tests/cuda/compare.hpp"
#include "tests/support/skip.hpp"

namespace lockstep::testing::attention_test {
namespace {

using namespace compared;

Function attention(const AttentionOptions& options) {
  return [=](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2], options); };
}

// Hopper gives cuDNN only wide heads, and Ampere's takes only narrow ones.
int64_t each_width_for_cudnn() {
  return GENERATE(range(0, static_cast<int>(sized(1, 2)))) == 0 ? sized(8, 16) : 136;
}

TEST_CASE("attention agrees with the CPU") {
  ON_EACH_KIND_OF_GPU();
  const int64_t time = sized(70, 512);
  const Shape heads{2, 2, time, sized(8, 64)};
  compare(attention({.is_causal = true}), {heads, heads, heads});
  compare(attention({.scale = 0.3, .enable_gqa = true}),
          {{1, 4, 9, 16}, {1, 2, time, 16}, {1, 2, time, 16}});
  compare([](const Tensors& x) { return packed_attention(x[0], 2, {.is_causal = true}); },
          {{2, sized(12, 1024), 3 * 2 * sized(8, 64)}});
  const Shape wide{1, 1, 5, 136};
  compare(attention({}), {wide, wide, wide});
}

TEST_CASE("cuDNN's gradient is taken in parts, of the batch or of one sample's heads") {
  const Emulating ampere("LOCKSTEP_EMULATION_AMPERE");
  const Function grouped = attention({.is_causal = true, .enable_gqa = true});
  const int64_t width = each_width_for_cudnn();
  for (const auto& [samples, time] :
       {std::pair{5, sized(21, 3000)}, std::pair{2, sized(36, 7168)}}) {
    const Shape keys{samples, 3, time, width};
    compare_in(DType::bfloat16, grouped, {{samples, 6, time, width}, keys, keys});
  }
}

TEST_CASE("attention's gradient is finite where all scores are very low") {
  ON_EACH_KIND_OF_GPU();
  const bool causal = GENERATE(false, true);
  const Shape heads{1, 1, 64, std::max<int64_t>(each_width_for_cudnn(), 16)};
  on_cuda([&] {
    const Tensor query = full(heads, 1, DType::bfloat16).requires_grad_();
    const Tensor key = full(heads, -30, DType::bfloat16);
    const Tensor output = attention({.is_causal = causal})({query, key, key});
    output.backward(full(heads, 1, DType::bfloat16));
    CHECK(std::ranges::all_of(query.grad().to_vector(), [](float x) { return std::isfinite(x); }));
  });
}

TEST_CASE("the attention that cuDNN cannot do agrees with the CPU, dropout masks included") {
  const Shape heads{2, 1, 131, 5};
  compare_in(DType::float32, attention({.dropout_p = 0.3}), {heads, heads, heads});
  const Shape even{1, 2, 66, 8};
  compare_in(DType::bfloat16, attention({.dropout_p = 0.5, .is_causal = true}), {even, even, even});
  compare(attention({.is_causal = true, .query_offset = 63}), {{1, 2, 3, 8}, even, even});
  const auto with_documents = [](int64_t length) -> Function {
    return [=](const Tensors& x) {
      std::vector<int64_t> starts(2 * 131);
      for (int64_t i = 0; i < 2 * 131; ++i) starts[i] = length > 0 ? i % 131 / length * length : 7;
      return attention({.is_causal = true, .document_starts = index_tensor(starts, Shape{2, 131})})(
          x);
    };
  };
  compare_in(DType::float32, with_documents(35), {heads, heads, heads});
  on_cuda([&] {
    for (const auto& [dtype, shape] :
         {std::pair{DType::float32, heads}, {DType::bfloat16, Shape{2, 1, 131, 8}}}) {
      CHECK_THROWS_WITH(evaluate(with_documents(0), {shape, shape, shape}, dtype)[0].to_vector(),
                        mentions("document_starts is 7"));
    }
  });
}

TEST_CASE("attention on tensor cores agrees with the CPU for any lengths, masks and dropout") {
  const uint64_t seed = GENERATE(range(0, static_cast<int>(sized(8, 96))));
  auto next = [&, asked = 0](int64_t count) mutable {
    return static_cast<int64_t>(mix(seed, asked++) % count);
  };
  const int64_t queries = 1 + next(sized(150, 700));
  const int64_t offset = next(3) == 0 ? next(sized(70, 300)) : 0;
  const bool causal = next(4) > 0;
  const int64_t keys = causal ? queries + offset : 1 + next(sized(150, 700));
  const int64_t width = 8 * (1 + next(16));
  const int64_t group = 1 + next(2);
  const int64_t kv_heads = 1 + next(sized(1, 3));
  const int64_t samples = 1 + next(sized(1, 3));
  const double dropout = next(2) == 0 ? 0.3 : 0;
  std::vector<int64_t> starts;
  if (causal && offset == 0 && next(2) == 0) {
    for (int64_t i = 0; i < samples * queries; ++i) {
      starts.push_back(i % queries == 0 || next(queries / 3 + 1) == 0 ? i % queries
                                                                      : starts.back());
    }
  }
  CAPTURE(queries, keys, offset, causal, width, group, kv_heads, samples, dropout, starts.size());
  const auto attend = [&](const Tensors& x) {
    AttentionOptions options{.dropout_p = dropout, .is_causal = causal, .enable_gqa = true};
    options.query_offset = causal ? offset : 0;
    if (!starts.empty()) options.document_starts = index_tensor(starts, Shape{samples, queries});
    return scaled_dot_product_attention(x[0] * 8, x[1], x[2], options);
  };
  const Shape of_keys{samples, kv_heads, keys, width};
  compare_in(next(2) == 0 ? DType::bfloat16 : DType::float16, attend,
             {{samples, kv_heads * group, queries, width}, of_keys, of_keys});
}

TEST_CASE("attention that cuDNN refuses is still right") {
  SKIP_UNLESS(cuda_is_emulated(), "only the emulation refuses on request");
  const Emulating ampere("LOCKSTEP_EMULATION_AMPERE");
  const Emulating refusals("LOCKSTEP_EMULATION_REFUSES");
  const Shape heads{1, 2, 10, 8};
  compare(attention({.is_causal = true}), {heads, heads, heads});
}

TEST_CASE("on tensor cores, later tokens change no bit of earlier outputs") {
  const Shape heads{1, 1, 80, 8};
  on_cuda([&] {
    const auto earlier_outputs = [&](double later) {
      const Tensor x = random_tensor(heads, 1) * 3;
      x.narrow(2, 70, 10).mul_(later);
      const Tensor narrow = x.to(DType::bfloat16);
      return attention({.is_causal = true})({narrow, narrow, narrow}).narrow(2, 0, 70);
    };
    CHECK(same_bits(earlier_outputs(1), earlier_outputs(20)));
  });
}

}  // namespace
}  // namespace lockstep::testing::attention_test

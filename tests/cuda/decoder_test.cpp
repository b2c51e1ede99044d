// The newer decoders and their ops on cuda, against the CPU.
#include "autograd/ops/experts.hpp"
#include "autograd/ops/recurrence.hpp"
#include "autograd/tape/arrays.hpp"
#include "kernels/attention/cached_attention.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/linear_cross_entropy.hpp"
#include "lockstep/autograd/ops/rotary.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/autograd/ops/swiglu.hpp"
#include "lockstep/models/pretrained.hpp"
#include "lockstep/models/sampler.hpp"
#include "tests/cuda/against_cpu.hpp"
#include "tests/cuda/compare.hpp"
#include "tests/support/family_fixtures.hpp"

namespace lockstep::testing::decoder_test {
namespace {

using namespace compared;

/// [1, time], with a second document from `first` on.
Tensor two_documents(int64_t time, int64_t first) {
  return where(arange(time) < first, 0, first).view({1, time});
}

TEST_CASE("windows, soft caps and wide heads agree with the CPU") {
  ON_EACH_KIND_OF_GPU();
  const int64_t time = sized(70, 700);
  const auto attention = [&](int64_t window, double softcap, bool packs) -> Function {
    return [=](const Tensors& x) {
      return scaled_dot_product_attention(
          x[0], x[1], x[2],
          {.is_causal = true,
           .enable_gqa = true,
           .document_starts = packs ? two_documents(time, 20) : Tensor(),
           .window = window,
           .softcap = softcap});
    };
  };
  const Shape keys{1, 1, time, sized(8, 64)};
  compare(attention(sized(9, 200), 0, false), {keys, keys, keys});
  compare(attention(33, 0.7, true), {{1, 2, time, keys[3]}, keys, keys});
  const Shape wide{1, 1, sized(7, 300), 256};
  compare(attention(5, 2, false), {wide, wide, wide});
}

TEST_CASE("capped logits, partial rotations and GeGLU agree with the CPU") {
  compare(
      [](const Tensors& x) {
        return linear_cross_entropy(x[0], x[1], index_tensor({4, -100, 0, 36}), -100, {2, 1.5});
      },
      {{4, 8}, {37, 8}});
  compare(
      [](const Tensors& x) {
        return rotary_embedding(x[0], tensor({1, 0.3F}), {}, {.width = 4, .factor = 1.3});
      },
      {{2, 2, 5, 10}});
  compare([](const Tensors& x) { return geglu_tanh(x[0], x[1]); }, {{3, 37}, {3, 37}});
}

TEST_CASE("grouped products and the delta rule agree with the CPU") {
  const Shape weight{sized(9, 256), sized(16, 512)};
  compare(
      [](const Tensors& x) {
        return grouped_linear(x[0], {x[1], x[2], x[3]}, {70, 0, 3});
      },
      {{73, weight[1]}, weight, weight, weight});
  const int64_t time = sized(70, 300);
  const int64_t width = sized(4, 128);
  compare([&](const Tensors& x) { return causal_convolution(x[0], x[1], two_documents(time, 9)); },
          {{1, time, 21}, {21, 4}});
  compare(
      [&](const Tensors& x) {
        return gated_delta_rule(x[0], sigmoid(x[1].to(DType::float32)) * -0.2,
                                sigmoid(x[2].to(DType::float32)),
                                {.key_heads = 1,
                                 .key_width = width,
                                 .value_width = width,
                                 .document_starts = two_documents(time, 9)});
      },
      {{1, time, 4 * width}, {1, time, 2}, {1, time, 2}});
}

TEST_CASE("each family gives the CPU's loss, gradients and cached logits") {
  const std::string name = GENERATE(from_range(family_fixtures()));
  INFO(name);
  const auto compute = [&] {
    const auto model = load_pretrained(family_fixture(name));
    const Tensor tokens = index_tensor({5, 9, 3, 31, 0, 7, 7, 20, 11, 2, 14}, {1, 11});
    const Tensor loss =
        (*model)(tokens.narrow(1, 0, 10), tokens.narrow(1, 1, 10), two_documents(10, 1));
    loss.backward();
    KeyValueCache cache;
    model->next_logits(tokens.narrow(1, 0, 5), cache);
    Tensors values{loss.detach().view({1}),
                   model->next_logits(tokens.narrow(1, 5, 1), cache).flatten()};
    for (const Tensor& parameter : model->parameters())
      values.push_back(parameter.grad().flatten());
    return cat(values);
  };
  const Tensor expected = compute();
  on_cuda([&] { check_close(compute(), expected, {1e-3, 5e-5}); });
}

TEST_CASE("attention over caches agrees with the CPU, across its blocks of keys and of texts") {
  const DType dtype = each_float_type();
  const auto attend = [&](const std::vector<int64_t>& lengths, int64_t width, float softcap) {
    const int64_t count = std::ssize(lengths);
    const auto heads = [&](int64_t number, uint64_t seed) {
      return random_tensor({1, count, number, width}, seed).to(dtype).transpose(1, 2);
    };
    Tensors results{heads(softcap > 0 ? 4 : 1, 1)};
    const int64_t kv_heads = softcap > 0 ? 2 : 1;
    kernels::CachedAttention kernel{acquire(heads(results[0].size(1), 2)),
                                    acquire(heads(kv_heads, 3)),
                                    acquire(heads(kv_heads, 4)),
                                    acquire(results[0]),
                                    {},
                                    0.4F,
                                    softcap};
    for (int64_t i = 0; i < count; ++i) {
      results.push_back(random_tensor({2, kv_heads, lengths[i] + 2, width}, 5 + i).to(dtype));
      kernel.texts.push_back({i, acquire(results.back()), lengths[i], lengths[i] / 20});
    }
    kernels::launch(default_device(), kernel);
    return results;
  };
  check_against_cpu([&] { return attend({150, 0}, 139, 2); }, tolerance_of(dtype));
  if (dtype != DType::float32) return;
  check_against_cpu([&] { return attend(std::vector<int64_t>(66, 2), 8, 0); }, tolerance_of(dtype));
}

TEST_CASE("a batch of prompts gets the CPU's tokens and log-probabilities") {
  const std::string name = GENERATE("gemma2", "qwen3_5_text", "qwen3_moe");
  INFO(name);
  const auto compute = [&] {
    std::vector<float> values;
    for (const Completion& each :
         generate_batch(*load_pretrained(family_fixture(name)), {{5, 9, 3, 31, 0}, {7}},
                        {.max_new_tokens = 2,
                        .temperature = 0.8,
                        .group = 2,
                        .seed = 1,
                        .log_probabilities = true})) {
      values.insert(values.end(), each.tokens.begin(), each.tokens.end());
      values.insert(values.end(), each.log_probabilities.begin(), each.log_probabilities.end());
    }
    return tensor(values);
  };
  const Tensor expected = compute();
  on_cuda([&] { check_close(compute(), expected, {1e-3, 5e-5}); });
}

}  // namespace
}  // namespace lockstep::testing::decoder_test

#include <cmath>

#include "lockstep/autograd/checkpoint.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/gradcheck.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/embedding.hpp"
#include "lockstep/autograd/ops/linear_cross_entropy.hpp"
#include "lockstep/autograd/ops/normalization.hpp"
#include "lockstep/autograd/ops/rotary.hpp"
#include "lockstep/autograd/ops/swiglu.hpp"
#include "lockstep/nn/modules/embedding.hpp"
#include "lockstep/nn/modules/normalization.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/fixtures.hpp"

namespace lockstep::transformer_ops_test {
namespace {

using namespace testing;

Tensor attend(Call x, const AttentionOptions& options) {
  return scaled_dot_product_attention(x[0], x[1], x[2], options);
}

Tensor leaf(const Shape& shape, uint64_t seed) {
  return random_tensor(shape, seed).requires_grad_();
}

TEST_CASE("the fused ops follow PyTorch") {
  check_fixtures(
      "transformer",
      {{"attention",
        [](Call x) {
          return attend(x, {.attn_mask = x[3], .is_causal = x.flag(0), .enable_gqa = true});
        }},
       {"scaled_attention", [](Call x) { return attend(x, {.scale = 0.3}); }},
       {"cached_attention",
        [](Call x) { return attend(x, {.is_causal = true, .query_offset = 3}); }},
       {"packed_attention",
        [](Call x) {
          return packed_attention(x[0], 2, {.is_causal = true, .document_starts = x[1]});
        }},
       {"layer_norm", [](Call x) { return layer_norm(x[0], x.list(), x[1], x[2], 1e-2); }},
       {"rms_norm", [](Call x) { return rms_norm(x[0], x.list(), x[1], 1e-2); }},
       {"embedding", [](Call x) { return embedding(x[0], x[1]); }},
       {"output_loss", [](Call x) { return linear_cross_entropy(x[0], x[1], x[2]); }},
       // Here the norm and the embedding add to gradients that are already there.
       {"tied",
        [](Call x) {
          const Tensor rows = embedding(x[0], x[1]);
          return linear_cross_entropy(rows + layer_norm(rows, {4}), x[1], x[2]);
        }},
       {"rotary", [](Call x) { return rotary_embedding(x[0], x[1], x[2]); }},
       {"swiglu", [](Call x) { return swiglu(x[0], x[1]); }}});
}

/// Every fused op in one graph, with a tied table and dropout.
struct Network {
  Tensor ids = index_tensor({3, 0, 3, 1, 6, 4, 2, 2}, Shape{2, 4});
  Tensors leaves;

  explicit Network(DType dtype, Device device = Device::cpu) {
    for (const Shape& shape : {Shape{7, 12}, Shape{12}, Shape{12}, Shape{4}, Shape{7, 4}}) {
      leaves.push_back(random_tensor(shape, leaves.size()).to(dtype).to(device).requires_grad_());
    }
    ids = ids.to(device);
  }
  Tensor loss() const {
    const AttentionOptions options{.dropout_p = 0.25, .is_causal = true};
    const Tensor rows = embedding(ids, leaves[0]);
    const Tensor x = rows + layer_norm(rows, {12}, leaves[1], leaves[2]);
    const Tensor y = rms_norm(packed_attention(x, 2, options), {4}, leaves[3]).unsqueeze(1);
    const Tensor turned = rotary_embedding(y, tensor({1, 0.1F}).to(ids.device()));
    const Tensor z = swiglu(scaled_dot_product_attention(turned, turned, y, options), y).squeeze(1);
    return linear_cross_entropy(z, leaves[4], ids) * 3 + linear_cross_entropy(x, leaves[0], ids);
  }
};

TEST_CASE("two backward passes through each fused op give exactly twice the gradient") {
  const Network network(GENERATE(DType::float32, DType::bfloat16, DType::float16));
  const Tensor loss = network.loss();
  loss.backward({.retain_graph = true});
  Tensors doubled;
  for (const Tensor& leaf : network.leaves) doubled.push_back(leaf.grad() * 2);
  loss.backward();
  for (size_t i = 0; i < doubled.size(); ++i)
    CHECK(same_bits(network.leaves[i].grad(), doubled[i]));
}

TEST_CASE("recomputing the fused ops changes no bit") {
  const Network network(DType::float32);
  manual_seed(1);
  const Tensors plain = grad({network.loss()}, network.leaves);
  manual_seed(1);
  const Tensors recomputed = grad({checkpoint([&] { return network.loss(); })}, network.leaves);
  for (size_t i = 0; i < plain.size(); ++i) CHECK(same_bits(plain[i], recomputed[i]));
}

TEST_CASE("the shape-only device sees all the memory of the fused ops") {
  const auto peak_on = [](Device device) {
    const Network network(DType::bfloat16, device);
    reset_peak_memory(device);
    const int64_t before = memory_stats(device).now.total;
    network.loss().backward();
    return memory_stats(device).at_peak.total - before;
  };
  CHECK(peak_on(Device::meta) == peak_on(Device::cpu));
}

TEST_CASE("attention drops the same weights in tiles, with a mask and in second derivatives") {
  const Tensor qkv = leaf({2, 5, 12}, 1);
  const auto attend_with = [&](const Tensor& mask) {
    manual_seed(3);
    return packed_attention(qkv, 2, {.attn_mask = mask, .dropout_p = 0.4, .is_causal = true});
  };
  check_close(attend_with({}), attend_with(zeros({5, 5})));
  CHECK(!same_bits(attend_with({}), packed_attention(qkv, 2, {.is_causal = true})));
  gradgradcheck([](const Tensors& x) { return packed_attention(x[0], 2, {.dropout_p = 0.4}); },
                {qkv});
  check_close(packed_attention(qkv, 2, {.dropout_p = 1}), zeros({2, 5, 4}));
}

TEST_CASE("neither the scores nor all the logits are ever held") {
  const auto extra_bytes = [](const std::function<Tensor()>& loss) {
    reset_peak_memory();
    const int64_t before = memory_stats().now.total;
    loss().backward();
    return memory_stats().at_peak.total - before;
  };
  const Tensor qkv = leaf({1, 1024, 24}, 1), hidden = leaf({1024, 8}, 2),
               table = leaf({8192, 8}, 3);
  const Tensor targets = zeros({1024}, DType::int64);
  CHECK(extra_bytes([&] { return packed_attention(qkv, 1).sum(); }) < 1024 * 1024 * 4 / 8);
  CHECK(extra_bytes([&] { return linear_cross_entropy(hidden, table, targets); }) <
        1024 * 8192 * 4 / 6);
}

TEST_CASE("with no targets the loss and its gradients are zero") {
  const int64_t rows = GENERATE(0, 3);
  const Tensor hidden = leaf({rows, 4}, 1), weight = leaf({5, 4}, 2);
  const Tensor loss = linear_cross_entropy(hidden, weight, full({rows}, 2, DType::int64), 2);
  loss.backward();
  CHECK(loss.item() == 0);
  check_close(hidden.grad(), zeros({rows, 4}), {0, 0});
  check_close(weight.grad(), zeros({5, 4}), {0, 0});
}

TEST_CASE("in fp16 the gradient of an unlikely class survives") {
  constexpr int64_t kRows = 4096;  // e^-14 / kRows is far below the smallest fp16 number
  const Tensor weight = tensor({0, -14}, Shape{2, 1}).to(DType::float16).requires_grad_();
  const Tensor loss = linear_cross_entropy(ones({kRows, 1}), weight, zeros({kRows}, DType::int64));
  (loss * 65536).backward();
  CHECK(weight.grad()[1].item() == Approx(65536 * std::exp(-14)).epsilon(2e-3));
}

TEST_CASE("rotary positions 256 and 257 differ in bf16") {
  const Tensor x = ones({1, 1, 2, 2}, DType::bfloat16);
  const Tensor turned = rotary_embedding(x, tensor({1}), index_tensor({256, 257}))[0][0];
  for (const int t : {0, 1}) {
    CHECK(turned[t][0].item() == Approx(std::cos(256 + t) - std::sin(256 + t)).margin(0.01));
  }
}

TEST_CASE("a large mean costs a layer norm no accuracy, and a NaN is not lost") {
  check_close(layer_norm(tensor({4097, 4095}), {2}, {}, {}, 0), {1, -1});
  const Tensor qkv = tensor({1, NAN, 1, 1, 1, 1}, Shape{1, 2, 3});
  for (const float value : packed_attention(qkv, 1).to_vector()) CHECK(std::isnan(value));
  for (const float bad : {NAN, INFINITY}) {
    const Tensor weight = tensor({1, bad}, Shape{2, 1});
    CHECK(!std::isfinite(linear_cross_entropy(ones({1, 1}), weight, index_tensor({0})).item()));
  }
}

TEST_CASE("the modules have PyTorch's parameters and first values") {
  const Tensor x = tensor({3, -1});
  LayerNorm layer(2), unbiased({2}, {.bias = false});
  RMSNorm rms(2, {.eps = 4});
  Embedding table(5, 3);
  check_close(layer(x), {1, -1});
  check_close(rms(x), {1, -1.0F / 3});
  check_close(table(index_tensor({4}))[0], table.weight[4]);
  CHECK(layer.parameters().size() == 2);
  CHECK(unbiased.parameters().size() == 1);
}

TEST_CASE("the fused ops refuse bad arguments by name") {
  const Tensor x = ones({1, 4, 2, 6}), table = ones({5, 6}), few_heads = ones({1, 2, 2, 6});
  CHECK_THROWS_WITH(embedding(index_tensor({0, 5}), table), mentions("id 5 (element 1"));
  CHECK_THROWS_WITH(embedding(index_tensor({-1}), table), mentions("from 0 to 4"));
  CHECK_THROWS_WITH(embedding(table, index_tensor({0})), mentions("the ids are fp32"));
  CHECK_THROWS_WITH(layer_norm(x, {5}), mentions("must end with the normalized shape [5]"));
  CHECK_THROWS_WITH(rms_norm(x, {6}, ones({5})), mentions("fp32 [5]"));
  CHECK_THROWS_WITH(scaled_dot_product_attention(x, few_heads, few_heads), mentions("enable_gqa"));
  CHECK_THROWS_WITH(scaled_dot_product_attention(x, x, few_heads), mentions("value [1, 2, 2, 6]"));
  CHECK_THROWS_WITH(packed_attention(x[0], 4), mentions("for 4 heads"));
  const auto attend_with = [&](const AttentionOptions& options) {
    return scaled_dot_product_attention(x, x, x, options);
  };
  const Tensor starts = index_tensor({0, 2}, Shape{1, 2});
  CHECK_THROWS_WITH(attend_with({.attn_mask = ones({3, 2})}), mentions("[1, 4, 2, 2]"));
  CHECK_THROWS_WITH(attend_with({.dropout_p = 2}), mentions("dropout_p is 2"));
  CHECK_THROWS_WITH(attend_with({.document_starts = starts}), mentions("set is_causal"));
  CHECK_THROWS_WITH(attend_with({.is_causal = true, .document_starts = starts}),
                    mentions("document_starts[0, 1] is 2"));
  CHECK_THROWS_WITH(linear_cross_entropy(ones({1, 6}), table, index_tensor({5})),
                    mentions("target 5"));
  CHECK_THROWS_WITH(linear_cross_entropy(x, table, index_tensor({0})), mentions("targets [1]"));
  CHECK_THROWS_WITH(rotary_embedding(x, ones({6})), mentions("fp32 [3]"));
  CHECK_THROWS_WITH(swiglu(x, table), mentions("one shape"));
}

}  // namespace
}  // namespace lockstep::transformer_ops_test

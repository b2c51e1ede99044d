// The ops that newer decoders need, each against its definition in ordinary ops.
#include <algorithm>
#include <cmath>
#include "autograd/ops/experts.hpp"
#include "autograd/ops/recurrence.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/linear_cross_entropy.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/rotary.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/autograd/ops/softmax.hpp"
#include "lockstep/autograd/ops/swiglu.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::decoder_ops_test {
namespace {

using Function = std::function<Tensor(const Tensors&)>;

/// The result, and then each input's gradient.
std::vector<float> all_values(const Function& function, const std::vector<Shape>& shapes) {
  Tensors inputs;
  for (const Shape& shape : shapes)
    inputs.push_back(random_tensor(shape, inputs.size() + 1).requires_grad_());
  const Tensor result = function(inputs);
  result.backward(random_tensor(result.shape(), 99));
  Tensors parts{result.detach().reshape({-1})};
  for (const Tensor& input : inputs) parts.push_back(input.grad().reshape({-1}));
  return cat(parts).to_vector<float>();
}

void check_agree(const Function& fused, const Function& plain, const std::vector<Shape>& shapes) {
  const std::vector<float> expected = all_values(plain, shapes);
  for_each_vector_target([&] {
    check_close(tensor(same_on_any_threads([&] { return all_values(fused, shapes); })), expected,
                {1e-4, 1e-4});
  });
}

/// [1, time], with a document at each of `firsts`.
Tensor starts_of(int64_t time, const std::vector<int64_t>& firsts) {
  std::vector<int64_t> starts(time);
  for (const int64_t first : firsts) std::fill(starts.begin() + first, starts.end(), first);
  return index_tensor(starts, {1, time});
}

TEST_CASE("attention with a window and a soft cap is a masked softmax of capped scores") {
  const auto [time, width, window] =
      GENERATE(table<int64_t, int64_t, int64_t>({{9, 4, 1}, {300, 8, 70}, {140, 256, 129}}));
  const double softcap = GENERATE(0.0, 0.8);
  const Tensor starts = starts_of(time, {time / 3});
  const Tensor position = arange(time);
  const Tensor distance = position.unsqueeze(1) - position;
  const Tensor sees =
      logical_and(logical_and(distance >= 0, distance < window), position >= starts.t());
  const AttentionOptions options{.is_causal = true,
                                 .scale = 0.4,
                                 .enable_gqa = true,
                                 .document_starts = starts,
                                 .window = window,
                                 .softcap = softcap};
  check_agree(
      [&](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2], options); },
      [&](const Tensors& x) {
        Tensor scores = matmul(x[0], x[1].transpose(2, 3)) * 0.4;
        if (softcap > 0) scores = tanh(scores / softcap) * softcap;
        return matmul(softmax(where(sees, scores, -1e30), -1), x[2]);
      },
      {{1, 2, time, width}, {1, 1, time, width}, {1, 1, time, width}});
}

TEST_CASE("the fused output layer scales and caps its logits") {
  const LogitOptions options = GENERATE(LogitOptions{0.3, 0}, LogitOptions{2, 1.5});
  const Tensor targets = index_tensor({4, -100, 0, 36, 4});
  check_agree(
      [&](const Tensors& x) { return linear_cross_entropy(x[0], x[1], targets, -100, options); },
      [&](const Tensors& x) {
        const Tensor logits = linear(x[0], x[1]) * options.scale;
        return cross_entropy(
            options.softcap > 0 ? tanh(logits / options.softcap) * options.softcap : logits,
            targets);
      },
      {{5, 6}, {37, 6}});
}

TEST_CASE("a partial rotation turns and scales the leading features alone") {
  const Tensor speeds = tensor({1, 0.3F, 0.01F});
  check_agree(
      [&](const Tensors& x) {
        return rotary_embedding(x[0], speeds, {}, {.width = 6, .factor = 1.3});
      },
      [&](const Tensors& x) {
        return cat({rotary_embedding(x[0].narrow(3, 0, 6), speeds) * 1.3, x[0].slice(3, 6)}, 3);
      },
      {{2, 2, 5, 11}});
  check_agree([](const Tensors& x) { return geglu_tanh(x[0] * 4, x[1]); },
              [](const Tensors& x) { return gelu_tanh(x[0] * 4) * x[1]; }, {{3, 37}, {3, 37}});
}

TEST_CASE("a grouped product is one product for each group, empty ones too") {
  const std::vector<int64_t> sizes{70, 0, 1, 29};
  const Shape weight{19, 33};
  check_agree(
      [&](const Tensors& x) {
        return grouped_linear(x[0], {x.begin() + 1, x.end()}, sizes);
      },
      [&](const Tensors& x) {
        Tensors groups = split(x[0], sizes);
        for (size_t i = 0; i < groups.size(); ++i) groups[i] = linear(groups[i], x[i + 1]);
        return cat(groups);
      },
      {{100, 33}, weight, weight, weight, weight});
  const Tensor ids = index_tensor({2, 0, 2, 2, 4});
  check_agree([&](const Tensors& x) { return sum_rows_by_id(ids, x[0], 5); },
              [&](const Tensors& x) {
                return index_add(zeros({5, 7}), 0, ids, x[0]);
              },
              {{5, 7}});
}

TEST_CASE("a causal convolution sees no other document") {
  const Tensor starts = starts_of(40, {1, 17, 19});
  check_agree([&](const Tensors& x) { return causal_convolution(x[0], x[1], starts); },
              [&](const Tensors& x) {
                Tensor sum = zeros_like(x[0]);
                for (int64_t back = 0; back < 4; ++back) {
                  const Tensor is_inside = (arange(40) - back >= starts).unsqueeze(2);
                  sum = sum + where(is_inside, pad(x[0], {0, 0, back, -back}), 0) *
                                  x[1].select(1, 3 - back);
                }
                return sum;
              },
              {{1, 40, 21}, {21, 4}});
}

TEST_CASE("the chunked delta rule is the recurrence, which starts anew in each document") {
  constexpr int64_t kTime = 150;
  constexpr int64_t kKey = 5;
  constexpr int64_t kValue = 18;
  const std::vector<int64_t> firsts =
      GENERATE(std::vector<int64_t>{0}, std::vector<int64_t>{0, 3, 64, 100, 101});
  const double decay = GENERATE(0.05, 30.0);
  const DeltaRuleOptions options{.key_heads = 1,
                                 .key_width = kKey,
                                 .value_width = kValue,
                                 .document_starts = starts_of(kTime, firsts)};
  const auto log_decay = [&](const Tensor& x) { return sigmoid(x) * -decay; };
  const auto unit = [](const Tensor& x) { return x * rsqrt((x * x).sum() + 1e-6); };
  check_agree(
      [&](const Tensors& x) {
        return gated_delta_rule(x[0], log_decay(x[1]), sigmoid(x[2]), options);
      },
      [&](const Tensors& x) {
        Tensor state;
        Tensors outputs;
        for (int64_t t = 0; t < kTime; ++t) {
          if (std::ranges::count(firsts, t) > 0) state = zeros({2, kKey, kValue});
          const Tensors parts = split(x[0][0][t], {kKey, kKey, 2 * kValue});
          const Tensor key = unit(parts[1]).view({1, kKey, 1});
          state = state * exp(log_decay(x[1][0][t])).view({2, 1, 1});
          const Tensor surprise = parts[2].view({2, 1, kValue}) - (state * key).sum(1, true);
          state = state + key * surprise * sigmoid(x[2][0][t]).view({2, 1, 1});
          outputs.push_back((state * unit(parts[0]).view({1, kKey, 1})).sum(1) /
                            std::sqrt(double{kKey}));
        }
        return stack(outputs).unsqueeze(0);
      },
      {{1, kTime, 2 * kKey + 2 * kValue}, {1, kTime, 2}, {1, kTime, 2}});
}

}  // namespace
}  // namespace lockstep::testing::decoder_ops_test

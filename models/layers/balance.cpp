#include "models/layers/balance.hpp"

#include "autograd/ops/experts.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/autograd/ops/shape.hpp"

namespace lockstep::layers {
namespace {

/// fp32 [tokens, 1]: 1 for a token that is no padding.
Tensor counted_tokens(const Tensor& targets) {
  constexpr int64_t kNoTarget = -100;
  const Tensor is_target = (targets != kNoTarget).to(DType::int64);
  const Tensor before = cumsum(is_target, 1) - is_target;
  return (before < is_target.sum(1, true)).to(DType::float32).reshape({-1, 1});
}

}  // namespace

Balance balance_of(const std::vector<Routing>& layers, const Tensor& targets) {
  const Tensor counted = counted_tokens(targets);
  const int64_t experts = layers.front().probabilities.size(1);
  const Shape& choices = layers.front().choices.shape();
  const Tensor counted_choices = counted.expand(choices).reshape({-1, 1});
  std::vector<Tensor> probabilities;
  std::vector<Tensor> counts;
  for (const Routing& layer : layers) {
    probabilities.push_back((layer.probabilities * counted).sum(0));
    counts.push_back(sum_rows_by_id(layer.choices.flatten(), counted_choices, experts).flatten());
  }
  const Tensor tokens = maximum(counted.sum(), 1);
  const Tensor per_token = stack(counts) / tokens;
  const Tensor preferences = stack(probabilities).mean(0);
  return {.loss = (per_token.mean(0) * preferences).sum() / tokens * experts,
          .load = amax(per_token, 1).mean() *
                  (static_cast<double>(experts) / static_cast<double>(choices[1]))};
}

}  // namespace lockstep::layers

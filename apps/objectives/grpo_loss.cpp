#include "apps/objectives/grpo_loss.hpp"

#include <algorithm>
#include <cmath>

#include "apps/objectives/common.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/math.hpp"

namespace lockstep::apps {

GroupStatistics statistics_of(std::span<const double> rewards) {
  // The rounding of their mean would look like a difference.
  if (std::ranges::min(rewards) == std::ranges::max(rewards)) return {rewards[0], 0};
  const auto count = static_cast<double>(rewards.size());
  double sum = 0;
  for (const double reward : rewards) sum += reward;
  const double mean = sum / count;
  double squares = 0;
  for (const double reward : rewards) squares += (reward - mean) * (reward - mean);
  return {mean, std::sqrt(squares / (count - 1))};
}

std::vector<double> advantages_of(std::span<const double> rewards, int64_t group) {
  constexpr double kLeastDeviation = 1e-4;  // as in TRL
  std::vector<double> advantages;
  for (size_t first = 0; first < rewards.size(); first += group) {
    const auto [mean, deviation] = statistics_of(rewards.subspan(first, group));
    for (const double reward : rewards.subspan(first, group))
      advantages.push_back((reward - mean) / (deviation + kLeastDeviation));
  }
  return advantages;
}

GrpoLoss grpo_loss(const Tensor& log_probs, const Tensor& reference,
                   const std::vector<Document>& completions, const std::vector<double>& advantages,
                   double beta) {
  std::vector<float> shares;
  for (const Document& completion : completions) {
    const int64_t length = count_targets(completion);
    shares.insert(shares.end(), length, 1 / static_cast<float>(length));
    shares.insert(shares.end(), log_probs.size(1) - length, 0);
  }
  const Tensor share = tensor(shares, log_probs.shape());
  const Tensor advantage = tensor({advantages.begin(), advantages.end()}).unsqueeze(1);
  // These weights drew the tokens, so the ratio is 1 and needs no clipping.
  const Tensor ratio = exp(log_probs - log_probs.detach());
  const Tensor loss = -(ratio * (advantage * share)).sum();
  if (!reference.defined()) return {loss};
  const Tensor gap = reference - log_probs;
  const Tensor kl = ((expm1(gap) - gap) * share).sum();
  return {loss + kl * beta, kl.detach()};
}

}  // namespace lockstep::apps

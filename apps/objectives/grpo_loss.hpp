// GRPO on completions that have been drawn and rewarded.
#pragma once

#include "lockstep/autograd/tensor.hpp"
#include "lockstep/data/chat.hpp"

namespace lockstep::apps {

struct GroupStatistics {
  double mean = 0;
  double deviation = 0;  // of the sample; exactly 0 for equal rewards
};
GroupStatistics statistics_of(std::span<const double> rewards);

/// Each reward's distance from the mean of its `group`, in deviations.
std::vector<double> advantages_of(std::span<const double> rewards, int64_t group);

struct GrpoLoss {
  Tensor loss;
  Tensor kl;  // undefined without a reference
};

/// Sums over the completions of means over their tokens, whose log-probabilities are as
/// target_log_probs() gives them. `reference` may be undefined.
GrpoLoss grpo_loss(const Tensor& log_probs, const Tensor& reference,
                   const std::vector<Document>& completions, const std::vector<double>& advantages,
                   double beta);

}  // namespace lockstep::apps

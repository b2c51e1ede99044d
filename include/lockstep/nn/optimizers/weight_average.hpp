#pragma once

#include "lockstep/nn/optimizer.hpp"

namespace lockstep {

struct WeightAverageOptions {
  /// After each update: average = decay × average + (1 - decay) × weights. The first update's
  /// weights are the first average.
  double decay = 0.999;
  /// Update n decays by at most n / (n + 9), so that early weights fade quickly.
  bool warmup = false;
};

/// The average's name in a ParamState and in checkpoints.
inline constexpr const char* kWeightAverageState = "weight_average";

/// The optimizer, with an exponential average of the weights as one more fp32 state of each group
/// that it has by now. So an engine shards, offloads, plans and saves the average. See
/// use_averaged_weights().
Optimizer with_weight_average(Optimizer optimizer, const WeightAverageOptions& options = {});

}  // namespace lockstep

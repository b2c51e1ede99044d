#pragma once

#include <cstdint>

namespace lockstep {

/// Consecutive samples that share one forward pass. It is the same under every layout.
struct MicroBatch {
  int64_t step = 0;          // the steps taken before this one
  int64_t index = 0;         // within the global batch
  int64_t first_sample = 0;  // counted over the whole run, or over the set being evaluated
  int64_t size = 0;

  /// How much this micro-batch counts in the step, such as its number of target tokens; 1 unless
  /// set. The loss stays the micro-batch's own mean. Call it before backward.
  void set_weight(double weight) const {
    if (weight_slot != nullptr) *weight_slot = weight;
  }

  double* weight_slot = nullptr;  // internal; null in one that no engine made
};

}  // namespace lockstep

#pragma once

#include "lockstep/runtime/shape.hpp"
#include "runtime/philox.hpp"

namespace lockstep {

/// A rank's position in its random numbers. Each micro-batch has its own, and recompute restores
/// it.
struct RandomState {
  uint64_t key = 0;
  uint64_t ordinal = 0;
  int64_t micro_batch = 0;
  int64_t first_sample = 0;
  int64_t samples = -1;  // -1 outside a micro-batch

  uint64_t next_key() { return mix(key, ordinal++); }

  /// A tensor whose first axis is the batch is keyed by sample, so that another micro-batch size
  /// draws the same values; any other by micro-batch.
  RandomDraw next_draw(const Shape& shape) {
    if (!shape.empty() && shape[0] == samples) return {next_key(), first_sample};
    return {mix(~next_key(), micro_batch), 0};
  }
};

}  // namespace lockstep

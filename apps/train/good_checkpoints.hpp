#pragma once

#include <cmath>

#include "apps/train/step_record.hpp"

namespace lockstep::apps {

/// Knows which checkpoints a run that diverges must not rotate out. A step is sound if its loss is
/// finite and at most twice the run's first, or 1 more than a small one.
struct GoodCheckpoints {
  double first_loss = NAN;
  bool is_sound = true;    // the latest step
  int64_t saved = 0;       // the newest checkpoint
  int64_t last_sound = 0;  // the newest of a sound step, whose update may still have done the harm
  int64_t proven = 0;      // the newest after which came a sound step

  void observe(const StepRecord& record) {
    if (record.weight == 0) return;
    if (!std::isfinite(first_loss)) first_loss = record.loss;
    is_sound = std::isfinite(record.loss) &&
               record.loss <= first_loss + std::max(std::abs(first_loss), 1.0);
    if (is_sound) proven = saved;
  }

  void note_save(int64_t step) {
    saved = step;
    if (is_sound) last_sound = step;
  }
};

}  // namespace lockstep::apps

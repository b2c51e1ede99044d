#pragma once

#include <cstdint>

namespace lockstep::zero {

/// How far an engine has come. With the recipe, it fixes the next step's samples, random numbers
/// and rate.
struct TrainingPosition {
  int64_t steps = 0;
  int64_t skipped_steps = 0;
  int64_t skipped_in_a_row = 0;
  uint64_t random_key = 0;
};

}  // namespace lockstep::zero

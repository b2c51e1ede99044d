#pragma once

#include <cstdint>
#include <functional>

namespace lockstep {

/// The factor on every group's rate for an update, counted from 1.
using Schedule = std::function<double(int64_t step)>;

struct ScheduleOptions {
  int64_t steps = 0;      // of the whole run
  int64_t warmup = 0;     // update n of these has the factor n / warmup
  double min_factor = 0;  // reached at the last step
};

Schedule constant_schedule(const ScheduleOptions& options = {});
Schedule linear_schedule(const ScheduleOptions& options);
Schedule cosine_schedule(const ScheduleOptions& options);
/// Warm-up, a stable rate, then a linear decay over the last `decay_steps`.
Schedule wsd_schedule(const ScheduleOptions& options, int64_t decay_steps);

}  // namespace lockstep

#include "lockstep/nn/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/fail.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep {
namespace {

double warmup_factor(int64_t step, int64_t warmup) {
  return step < warmup ? static_cast<double>(step) / static_cast<double>(warmup) : 1;
}

void check(const ScheduleOptions& options) {
  if (options.warmup < 0) {
    fail<InputError>("schedule: warmup is {}; use 0 or more steps", options.warmup);
  }
  if (!(options.min_factor >= 0 && options.min_factor <= 1)) {
    fail<InputError>("schedule: min_factor is {}; use a share of the peak rate, from 0 to 1",
                     options.min_factor);
  }
}

/// Warms up, holds until update `start`, then follows `curve` from curve(0) = 1 to curve(1) = 0.
/// A run that ends within its warm-up never decays.
Schedule decaying(const ScheduleOptions& options, int64_t start, double (*curve)(double)) {
  check(options);
  if (options.steps < 1) {
    fail<InputError>("schedule: steps is {}; a decay needs the length of the run", options.steps);
  }
  return [options, start, curve](int64_t step) {
    if (step <= start) return warmup_factor(step, options.warmup);
    if (step >= options.steps) return options.min_factor;
    const double progress =
        static_cast<double>(step - start) / static_cast<double>(options.steps - start);
    return options.min_factor + (1 - options.min_factor) * curve(progress);
  };
}

double straight(double progress) { return 1 - progress; }
double half_cosine(double progress) { return (1 + portable::cos(std::numbers::pi * progress)) / 2; }

}  // namespace

Schedule constant_schedule(const ScheduleOptions& options) {
  check(options);
  return [warmup = options.warmup](int64_t step) { return warmup_factor(step, warmup); };
}

Schedule linear_schedule(const ScheduleOptions& options) {
  return decaying(options, options.warmup, straight);
}

Schedule cosine_schedule(const ScheduleOptions& options) {
  return decaying(options, options.warmup, half_cosine);
}

Schedule wsd_schedule(const ScheduleOptions& options, int64_t decay_steps) {
  const int64_t after_warmup = std::max<int64_t>(options.steps - options.warmup, 0);
  if (decay_steps < 0 || decay_steps > after_warmup) {
    fail<InputError>("schedule: decay_steps is {}; use from 0 to the {} steps after the warm-up",
                     decay_steps, after_warmup);
  }
  return decaying(options, std::max(options.steps - decay_steps, options.warmup), straight);
}

}  // namespace lockstep

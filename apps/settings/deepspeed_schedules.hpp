// DeepSpeed's schedules, rate for rate. They move on only with an update.
#pragma once

#include <functional>

#include "lockstep/apps/config.hpp"
#include "lockstep/nn/schedule.hpp"

namespace lockstep::apps {

bool has_deepspeed_schedule(const Config& config);
Schedule read_deepspeed_schedule(const Config& config);

/// Adam's first beta for an update, counted from 1. Empty unless one_cycle moves it.
std::function<double(int64_t)> read_momentum_cycle(const Config& config);

}  // namespace lockstep::apps

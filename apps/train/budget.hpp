#pragma once

#include "apps/settings/settings.hpp"
#include "lockstep/apps/trainer.hpp"
#include "lockstep/zero/plan.hpp"

namespace lockstep::apps {

/// The steps that the trainer will take, for planning.
Workload workload_of(const Config& config, const Task& task, const OptimizerSettings& optimizer,
                     const Recipe& recipe, int ranks);

/// A line that says what a budget has chosen.
std::string describe_choice(const MemoryBudget& budget, const MemoryPlan& plan);

}  // namespace lockstep::apps

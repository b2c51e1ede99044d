#pragma once

#include <optional>

#include "lockstep/apps/trainer.hpp"
#include "lockstep/zero/plan.hpp"

namespace lockstep::apps {

/// The steps that the trainer will take, for planning.
Workload workload_of(const Config& config, const Task& task, const Recipe& recipe, int ranks);

/// `memory_budget`, which may change the layout keys that the config leaves unset.
std::optional<MemoryBudget> read_budget(const Config& config);

/// The plan that fits `budget`. Its choices are written into `config`.
MemoryPlan fit_config(Config& config, const Workload& workload, const MemoryBudget& budget,
                      const Layout& layout);

/// A line that says what a budget has chosen.
std::string describe_choice(const MemoryBudget& budget, const MemoryPlan& plan);

}  // namespace lockstep::apps

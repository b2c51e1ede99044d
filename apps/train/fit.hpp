// Refusing at once, and by its key, what would only run out of memory later.
#pragma once

#include "apps/train/budget.hpp"

namespace lockstep::apps {

/// For what even a plan needs of this host: a record of each micro-batch, and one's tokens.
void refuse_impossible_batch(const Config& config, const Task& task, const Recipe& recipe);

/// For a run on the CPU without a budget, whose model or activations exceed the host's memory.
void refuse_what_cannot_fit(const Config& config, const Task& task, const Workload& workload,
                            const OptimizerSettings& optimizer, const Layout& layout);

}  // namespace lockstep::apps

// Choosing among a run's checkpoints. A step is `latest`, `best` or a number.
#pragma once

#include <set>

#include "lockstep/apps/keys.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep::apps {

ValueType step_type();

std::string checkpoints_in(const std::string& run);
std::string path_of_step(const std::string& run, int64_t step);
std::set<int64_t> steps_saved_in(const std::string& run);

/// 0 if there is none.
int64_t latest_saved_step(const std::string& run);

/// The saved step with the lowest validation loss. A note says if a better one was not saved.
int64_t best_saved_step(const std::string& run);

/// Gives `model` the weights of that step.
void load_run_weights(const std::string& run, const std::string& step, ModuleBase& model);

}  // namespace lockstep::apps

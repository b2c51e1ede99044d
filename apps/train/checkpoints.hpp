// Where a run meets its checkpoints. This version writes none.
#pragma once

#include <string>

#include "lockstep/apps/trainer.hpp"
#include "lockstep/zero/engine.hpp"

namespace lockstep::apps {

/// Every rank calls it before the first step. It returns whether `engine` now continues the run in
/// `options.out`.
bool resume_run(const TrainOptions& options, const Config& config, const Task& task,
                Engine& engine);

/// Every rank calls it after each step, once that step's metrics are written.
void save_if_due(const std::string& folder, const Config& config, Engine& engine,
                 bool is_last_step);

/// Gives `model` the latest weights of the run in `folder`.
void load_run_weights(const std::string& folder, ModuleBase& model);

}  // namespace lockstep::apps

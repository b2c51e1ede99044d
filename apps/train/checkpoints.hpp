// Where a run meets its checkpoints. Every rank makes these calls.
#pragma once

#include "apps/train/step_record.hpp"
#include "lockstep/apps/trainer.hpp"
#include "lockstep/zero/checkpoint.hpp"

namespace lockstep::apps {

class RunCheckpoints {
 public:
  RunCheckpoints(const std::string& folder, const Config& config, const Task& task, Engine& engine);

  /// Restores the engine, and returns the record of its last step; nothing if none was saved.
  std::optional<StepRecord> resume();

  bool is_due(int64_t step, bool is_last_step) const;
  void save(const StepRecord& record);
  void wait() { checkpoints_.wait(); }

 private:
  const Config& config_;
  Engine& engine_;
  Checkpoints checkpoints_;
};

/// Whether a run with this config may have been killed after `steps` with nothing saved yet.
bool may_precede_first_checkpoint(const Config& config, int64_t steps);

/// Gives `model` the latest weights of the run in `folder`.
void load_run_weights(const std::string& folder, ModuleBase& model);

}  // namespace lockstep::apps

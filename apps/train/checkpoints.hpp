// Where a run meets its checkpoints. Every rank makes these calls.
#pragma once

#include "apps/settings/settings.hpp"
#include "apps/train/step_record.hpp"
#include "lockstep/apps/trainer.hpp"
#include "lockstep/zero/checkpoint.hpp"

namespace lockstep::apps {

class RunCheckpoints {
 public:
  /// `recipe` is stored with each checkpoint.
  RunCheckpoints(const std::string& folder, const RunSettings& settings,
                 std::map<std::string, std::string> recipe, const Task& task, Engine& engine);

  /// Restores the engine, and returns the record of its last step; nothing if none was saved.
  std::optional<StepRecord> resume();

  void save(const StepRecord& record);
  void wait() { checkpoints_.wait(); }

 private:
  const RunSettings& settings_;
  Engine& engine_;
  std::string data_hash_;
  Checkpoints checkpoints_;
};

}  // namespace lockstep::apps

// Where a run meets its checkpoints. Every rank makes these calls.
#pragma once

#include "apps/settings/settings.hpp"
#include "apps/train/good_checkpoints.hpp"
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

  /// For each step, saved or not.
  void observe(const StepRecord& record) { good_.observe(record); }
  /// Returns a warning, or nothing.
  std::string save(const StepRecord& record);
  void wait() { checkpoints_.wait(); }

 private:
  const RunSettings& settings_;
  Engine& engine_;
  std::string data_hash_;
  Checkpoints checkpoints_;
  GoodCheckpoints good_;
  int64_t announced_step_ = 0;
};

}  // namespace lockstep::apps

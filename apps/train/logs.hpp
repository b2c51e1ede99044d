// What a run records beside metrics.jsonl.
#pragma once

#include "apps/settings/settings.hpp"
#include "apps/train/event_file.hpp"
#include "apps/train/step_record.hpp"

namespace lockstep::apps {

inline constexpr const char* kMemoryLog = "memory.csv";

/// What the settings ask to know of the pending gradients. All ranks call it, before the step.
GradientRecord inspect_gradients(const LogSettings& settings, Engine& engine);

/// memory.csv, completions.jsonl and TensorBoard's files. Only rank 0 has one.
class RunLogs {
 public:
  RunLogs(const std::string& folder, const LogSettings& settings, const Task& task,
          int64_t first_step);

  void append(const StepRecord& record) const;
  void sync() const;

 private:
  File memory_;
  std::function<std::string()> take_completions_;
  std::optional<File> completions_;
  std::optional<EventFile> events_;
};

}  // namespace lockstep::apps

// What a run records beside metrics.jsonl, and the `log` section of the config.
#pragma once

#include "apps/train/event_file.hpp"
#include "apps/train/step_record.hpp"
#include "lockstep/apps/config.hpp"

namespace lockstep::apps {

inline constexpr const char* kMemoryLog = "memory.csv";

/// What the config asks to know of the pending gradients. All ranks call it, before the step.
GradientRecord inspect_gradients(const Config& config, Engine& engine);

/// memory.csv and TensorBoard's files. Only rank 0 has one.
class RunLogs {
 public:
  RunLogs(const std::string& folder, const Config& config, int64_t first_step);

  void append(const StepRecord& record) const;
  void sync() const;

 private:
  File memory_;
  std::optional<EventFile> events_;
};

}  // namespace lockstep::apps

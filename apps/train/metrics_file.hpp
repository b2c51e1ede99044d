// The text of a run's metrics.jsonl, and of summary.json, which sums it up.
#pragma once

#include "apps/train/step_record.hpp"
#include "lockstep/apps/trainer.hpp"

namespace lockstep::apps {

std::string metrics_line(const StepRecord& record);
std::string summary_text(const TrainSummary& summary, const std::string& data_hash);

struct MetricsPrefix {
  int64_t step = 0;
  int64_t bytes = 0;
};

/// The part of the file that ends with the last whole line of a step up to `last_step`.
MetricsPrefix metrics_up_to(const std::string& path, int64_t last_step);

}  // namespace lockstep::apps

#include "apps/train/logs.hpp"

#include <fmt/core.h>

#include <chrono>
#include <fstream>

#include "lockstep/runtime/memory.hpp"
#include "lockstep/zero/gradients.hpp"

namespace lockstep::apps {
namespace {

/// Drops the rows from `first_step` on, and a row that was cut short. A row's first number is its
/// step.
void rewind(const File& log, int64_t first_step) {
  std::ifstream rows(log.path(), std::ios::binary);
  int64_t kept = 0;
  for (std::string row; std::getline(rows, row) && !rows.eof(); kept += std::ssize(row) + 1) {
    const size_t number = std::min(row.find_first_of("0123456789"), row.size());
    if (std::strtoll(&row[number], nullptr, 10) >= first_step) break;
  }
  log.truncate(kept);
}

EventFile::Scalars with_validation(EventFile::Scalars scalars, const Validation& validation) {
  scalars.emplace_back("validation/loss", validation.loss);
  for (const auto& [name, value] : validation.metrics)
    scalars.emplace_back("validation/" + name, value);
  for (const auto& [name, loss] : validation.losses)
    scalars.emplace_back("validation/loss/" + name, loss);
  return scalars;
}

}  // namespace

GradientRecord inspect_gradients(const LogSettings& settings, Engine& engine) {
  const auto start = std::chrono::steady_clock::now();
  GradientRecord record;
  if (settings.gradient_norms) record.norms = gradient_norms(engine);
  if (settings.gradient_hashes) record.hashes = gradient_hashes(engine);
  record.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return record;
}

RunLogs::RunLogs(const std::string& folder, const LogSettings& settings, const Task& task,
                 int64_t first_step)
    : memory_(File::open_log(folder + "/" + kMemoryLog)), take_completions_(task.take_completions) {
  rewind(memory_, first_step);
  if (memory_.size() == 0) memory_.append("step,peak_tensor_bytes,resident_bytes\n");
  if (take_completions_)
    rewind(completions_.emplace(File::open_log(folder + "/completions.jsonl")), first_step);
  if (settings.tensorboard) events_.emplace(folder + "/tensorboard", first_step);
}

void RunLogs::append(const StepRecord& record) const {
  const int64_t tensors = memory_stats().at_peak.total;
  const int64_t resident = resident_bytes();
  memory_.append(fmt::format("{},{},{}\n", record.step, tensors, resident));
  if (completions_) completions_->append(take_completions_());
  if (!events_) return;
  EventFile::Scalars scalars{{"train/loss", record.loss},
                             {"train/grad_norm", record.grad_norm},
                             {"train/lr", record.lr},
                             {"system/tokens_per_s", record.tokens / record.seconds},
                             {"system/peak_tensor_bytes", static_cast<double>(tensors)},
                             {"system/resident_bytes", static_cast<double>(resident)}};
  if (record.initial_validation)
    events_->append(0, with_validation({}, *record.initial_validation));
  if (record.validation) scalars = with_validation(scalars, *record.validation);
  for (const auto& [name, value] : record.metrics) scalars.emplace_back("train/" + name, value);
  for (const auto& [name, norm] : record.gradients.norms) {
    scalars.emplace_back("grad_norm/" + name, norm);
  }
  events_->append(record.step, scalars);
}

void RunLogs::sync() const {
  if (events_) events_->sync();
}

}  // namespace lockstep::apps

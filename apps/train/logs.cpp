#include "apps/train/logs.hpp"

#include <fmt/core.h>

#include <chrono>

#include "lockstep/runtime/memory.hpp"
#include "lockstep/zero/gradients.hpp"

namespace lockstep::apps {
namespace {

/// Drops the rows from `first_step` on, and a row that was cut short.
void rewind(const File& log, int64_t first_step) {
  const std::string text = log.read_all(INT64_MAX);
  size_t kept = 0;
  for (size_t end = text.find('\n'); end != std::string::npos; end = text.find('\n', kept)) {
    if (std::strtoll(&text[kept], nullptr, 10) >= first_step) break;
    kept = end + 1;
  }
  log.truncate(static_cast<int64_t>(kept));
  if (kept == 0) log.append("step,peak_tensor_bytes,resident_bytes\n");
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

RunLogs::RunLogs(const std::string& folder, const LogSettings& settings, int64_t first_step)
    : memory_(File::open_log(folder + "/" + kMemoryLog)) {
  rewind(memory_, first_step);
  if (settings.tensorboard) events_.emplace(folder + "/tensorboard", first_step);
}

void RunLogs::append(const StepRecord& record) const {
  const int64_t tensors = memory_stats().at_peak.total;
  const int64_t resident = resident_bytes();
  memory_.append(fmt::format("{},{},{}\n", record.step, tensors, resident));
  if (!events_) return;
  EventFile::Scalars scalars{{"train/loss", record.loss},
                             {"train/grad_norm", record.grad_norm},
                             {"train/lr", record.lr},
                             {"system/tokens_per_s", record.weight / record.seconds},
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

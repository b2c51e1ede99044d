#include "apps/train/saved_steps.hpp"

#include <fmt/ranges.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "apps/config/numbers.hpp"
#include "apps/train/run_file.hpp"
#include "apps/train/validation.hpp"
#include "lockstep/zero/checkpoint.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/json.hpp"
#include "runtime/messages.hpp"

namespace lockstep::apps {

std::string path_of_step(const std::string& run, int64_t step) {
  return fmt::format("{}/step-{:08}", checkpoints_in(run), step);
}

std::set<int64_t> steps_saved_in(const std::string& run) {
  std::set<int64_t> steps;
  std::error_code has_none;
  for (const auto& entry : std::filesystem::directory_iterator(checkpoints_in(run), has_none)) {
    const std::string name = entry.path().filename();
    const int64_t step =
        std::strtoll(&name[std::min(name.find('-') + 1, name.size())], nullptr, 10);
    if (path_of_step(run, step).ends_with("/" + name)) steps.insert(step);
  }
  return steps;
}

ValueType step_type() { return ValueType::one_of({"latest", "best"}) | ValueType::integer(1); }

std::string checkpoints_in(const std::string& run) {
  return std::filesystem::path(run) / "checkpoints";
}

int64_t latest_saved_step(const std::string& run) {
  const std::set<int64_t> saved = steps_saved_in(run);
  return saved.empty() ? 0 : *saved.rbegin();
}

int64_t best_saved_step(const std::string& run) {
  const std::set<int64_t> saved = steps_saved_in(run);
  const int64_t last_on_other_data = last_step_on_earlier_data(run);
  BestStep of_all;
  BestStep of_saved;
  std::ifstream metrics(run + "/metrics.jsonl");
  for (std::string line; std::getline(metrics, line);) {
    if (line.find("\"validation_loss\"") == std::string::npos) continue;
    auto json = nlohmann::json::parse(line, nullptr, false);
    if (!json.is_object() || !json["step"].is_number_integer() ||
        !json["validation_loss"].is_number())
      continue;
    const int64_t step = json["step"];
    if (step <= last_on_other_data) continue;
    of_all.observe(step, json["validation_loss"]);
    if (saved.contains(step)) of_saved.observe(step, json["validation_loss"]);
  }
  if (of_saved.step == 0) {
    fail<InputError>(
        "{} has no checkpoint with a validation loss, so none is the best. Train with "
        "data.validation and "
        "checkpoint.best=true.",
        run);
  }
  if (of_all.step != of_saved.step) {
    print_message(
        "note: step {} validated better than step {}, but is not saved; checkpoint.best "
        "keeps such a step\n",
        of_all.step, of_saved.step);
  }
  return of_saved.step;
}

void load_run_weights(const std::string& run, const std::string& step, ModuleBase& model) {
  std::error_code error;
  if (!std::filesystem::exists(checkpoints_in(run), error)) {
    fail<InputError>(
        "{} holds no weights. Wait for its first checkpoint, or train with checkpoint.every set.",
        run);
  }
  if (step == "latest") {
    load_weights(checkpoints_in(run), model);
    return;
  }
  const int64_t number = step == "best" ? best_saved_step(run) : parse_integer(step).value_or(-1);
  if (const std::set<int64_t> saved = steps_saved_in(run); !saved.contains(number)) {
    fail<InputError>(
        "{} has no checkpoint of step {:.20}. It has those of {}; checkpoint.keep=0 keeps all.",
        run, step, fmt::format("{}", fmt::join(saved, ", ")));
  }
  load_weights(path_of_step(run, number), model);
}

}  // namespace lockstep::apps

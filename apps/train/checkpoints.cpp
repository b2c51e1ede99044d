#include "apps/train/checkpoints.hpp"

#include <filesystem>

#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

std::string checkpoints_in(const std::string& folder) {
  return std::filesystem::path(folder) / "checkpoints";
}

std::optional<double> saved_number(const UserState& user, const std::string& name) {
  if (!user.values.contains(name)) return {};
  return std::strtod(user.values.at(name).c_str(), nullptr);
}

}  // namespace

// The run folder has judged the changes by now, since it knows which were accepted earlier.
RunCheckpoints::RunCheckpoints(const std::string& folder, const RunSettings& settings,
                               std::map<std::string, std::string> recipe, const Task& task,
                               Engine& engine)
    : settings_(settings),
      engine_(engine),
      checkpoints_(checkpoints_in(folder), engine,
                   {.keep = settings.checkpoints.keep,
                    .recipe = std::move(recipe),
                    .accept_changes = true,
                    .omit_frozen = !task.base_hash.empty()}) {}

std::optional<StepRecord> RunCheckpoints::resume() {
  const std::vector<ParamGroup> configured = engine_.param_groups();
  const std::optional<LoadedCheckpoint> loaded = checkpoints_.load();
  if (!loaded) return {};
  engine_.param_groups() = configured;  // a new rate wins over the saved one
  if (engine_.steps_taken() > settings_.steps) {
    settings_.steps_key.reject(
        fmt::format("{} is later already. Ask for more steps.", loaded->path));
  }
  StepRecord record;
  record.step = engine_.steps_taken();
  record.loss = saved_number(loaded->user, "loss").value_or(0);
  record.validation_loss = saved_number(loaded->user, "validation_loss");
  return record;
}

void RunCheckpoints::save(const StepRecord& record) {
  UserState user;
  user.values["loss"] = fmt::format("{}", record.loss);
  if (record.validation_loss) {
    user.values["validation_loss"] = fmt::format("{}", *record.validation_loss);
  }
  checkpoints_.save(record.step, user);
}

void load_run_weights(const std::string& folder, ModuleBase& model) {
  std::error_code error;
  if (!std::filesystem::exists(checkpoints_in(folder), error)) {
    fail<InputError>(
        "{} holds no weights. Wait for its first checkpoint, or train with checkpoint.every set.",
        folder);
  }
  load_weights(checkpoints_in(folder), model);
}

}  // namespace lockstep::apps

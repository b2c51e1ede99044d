#include "apps/train/checkpoints.hpp"

#include "apps/train/saved_steps.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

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
      data_hash_(task.data_hash),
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
  if (const auto loss = saved_number(loaded->user, "validation_loss")) record.validation = {*loss};
  // Losses on other data do not compare.
  if (const auto data = loaded->user.values.find("best_on_data");
      data != loaded->user.values.end() && data->second == data_hash_) {
    record.best = {
        static_cast<int64_t>(saved_number(loaded->user, "best_step").value_or(0)),
        saved_number(loaded->user, "best_loss").value_or(INFINITY),
        static_cast<int64_t>(saved_number(loaded->user, "later_validations").value_or(0))};
  }
  return record;
}

void RunCheckpoints::save(const StepRecord& record) {
  UserState user;
  user.values["loss"] = fmt::format("{}", record.loss);
  if (record.validation)
    user.values["validation_loss"] = fmt::format("{}", record.validation->loss);
  if (record.best.step > 0 || record.best.later_validations > 0) {
    user.values["best_on_data"] = data_hash_;
    user.values["best_step"] = fmt::format("{}", record.best.step);
    user.values["best_loss"] = fmt::format("{}", record.best.loss);
    user.values["later_validations"] = fmt::format("{}", record.best.later_validations);
  }
  if (settings_.checkpoints.keeps_best) checkpoints_.keep_step(record.best.step);
  checkpoints_.save(record.step, user);
}

}  // namespace lockstep::apps

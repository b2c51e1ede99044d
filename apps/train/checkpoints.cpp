#include "apps/train/checkpoints.hpp"

#include <utility>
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
                    .omit_frozen = !task.base_hash.empty(),
                    .background = settings.checkpoints.background}) {}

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
  const auto step_of = [&](const char* name) {
    return static_cast<int64_t>(saved_number(loaded->user, name).value_or(record.step));
  };
  good_ = {.first_loss = saved_number(loaded->user, "first_loss").value_or(record.loss),
           .saved = record.step,
           .last_sound = step_of("last_sound_step"),
           .proven = step_of("proven_step")};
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

std::string RunCheckpoints::save(const StepRecord& record) {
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
  good_.note_save(record.step);
  user.values["first_loss"] = fmt::format("{}", good_.first_loss);
  user.values["last_sound_step"] = fmt::format("{}", good_.last_sound);
  user.values["proven_step"] = fmt::format("{}", good_.proven);
  std::vector<int64_t> kept;
  if (!good_.is_sound) kept = {good_.last_sound, good_.proven};
  if (settings_.checkpoints.keeps_best) kept.push_back(record.best.step);
  checkpoints_.keep_steps(kept);
  checkpoints_.save(record.step, user);
  if (good_.is_sound || good_.last_sound == 0 ||
      std::exchange(announced_step_, good_.last_sound) == good_.last_sound)
    return "";
  return fmt::format(
      "warning: the loss is {:.4g}, and was {:.4g} at the start, so the checkpoints from before "
      "that are kept, up to step {}",
      record.loss, good_.first_loss, good_.last_sound);
}

}  // namespace lockstep::apps

#include "apps/train/checkpoints.hpp"

#include <filesystem>

#include "apps/train/run_folder.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

constexpr const char* kEvery = "checkpoint.every";

const RegisterKeys checkpoints_keys{
    {.name = kEvery,
     .kind = KeyKind::layout,
     .type = ValueType::one_of({"none"}) | ValueType::integer(0),
     .default_value = "500",
     .help = "Steps between checkpoints. There is one after the last step too; 0 asks for no "
             "others, and none for none at all.",
     .stands_for_section = true},
    {"checkpoint.keep", KeyKind::layout, ValueType::integer(0), "2",
     "How many of the newest checkpoints stay; 0 for all."},
};

std::string checkpoints_in(const std::string& folder) {
  return std::filesystem::path(folder) / "checkpoints";
}

std::optional<double> saved_number(const UserState& user, const std::string& name) {
  if (!user.values.contains(name)) return {};
  return std::strtod(user.values.at(name).c_str(), nullptr);
}

}  // namespace

// The run folder has judged the changes by now, since it knows which were accepted earlier.
RunCheckpoints::RunCheckpoints(const std::string& folder, const Config& config, const Task& task,
                               Engine& engine)
    : config_(config),
      engine_(engine),
      checkpoints_(checkpoints_in(folder), engine,
                   {.keep = config.integer("checkpoint.keep"),
                    .recipe = recipe_with_data(config, task),
                    .accept_changes = true,
                    .omit_frozen = !task.base_hash.empty()}) {}

std::optional<StepRecord> RunCheckpoints::resume() {
  const std::vector<ParamGroup> configured = engine_.param_groups();
  const std::optional<LoadedCheckpoint> loaded = checkpoints_.load();
  if (!loaded) return {};
  engine_.param_groups() = configured;  // a new rate wins over the saved one
  if (engine_.steps_taken() > config_.integer("steps")) {
    config_.reject("steps", fmt::format("{} is later already. Ask for more steps.", loaded->path));
  }
  StepRecord record;
  record.step = engine_.steps_taken();
  record.loss = saved_number(loaded->user, "loss").value_or(0);
  record.validation_loss = saved_number(loaded->user, "validation_loss");
  return record;
}

bool RunCheckpoints::is_due(int64_t step, bool is_last_step) const {
  if (!config_.is_number(kEvery)) return false;
  const int64_t every = config_.integer(kEvery);
  return is_last_step || (every > 0 && step % every == 0);
}

void RunCheckpoints::save(const StepRecord& record) {
  UserState user;
  user.values["loss"] = fmt::format("{}", record.loss);
  if (record.validation_loss) {
    user.values["validation_loss"] = fmt::format("{}", *record.validation_loss);
  }
  checkpoints_.save(record.step, user);
}

bool may_precede_first_checkpoint(const Config& config, int64_t steps) {
  if (!config.is_number(kEvery)) return steps == 0;
  // The first save may be on its way to the disk until the second begins.
  const int64_t every = config.integer(kEvery);
  return every == 0 || steps - every <= every;
}

void load_run_weights(const std::string& folder, ModuleBase& model) {
  std::error_code error;
  if (!std::filesystem::exists(checkpoints_in(folder), error)) {
    fail<InputError>("{} holds no weights. Wait for its first checkpoint, or train with {} set.",
                     folder, kEvery);
  }
  load_weights(checkpoints_in(folder), model);
}

}  // namespace lockstep::apps

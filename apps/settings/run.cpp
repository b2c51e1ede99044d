// When a run validates, saves and logs.
#include "apps/settings/settings.hpp"

namespace lockstep::apps {
namespace {

const RegisterKeys run_keys{
    {"eval.every", KeyKind::layout, ValueType::one_of({"epoch"}) | ValueType::integer(0), "0",
     "Steps between validations. There is always one after the last step; 0 asks for no others. "
     "With epochs, eval.patience or checkpoint.best the default is epoch."},
    {"eval.first", KeyKind::layout, ValueType::boolean(), "true",
     "Validates before the first step too."},
    {"eval.patience", KeyKind::recipe, ValueType::integer(0), "0",
     "Ends the run after this many validations in a row without a new lowest loss; 0 for never. It "
     "makes eval.every part of the recipe."},
    {"checkpoint.best", KeyKind::layout, ValueType::boolean(), "false",
     "Also saves and keeps the step with the lowest validation loss."},
    {.name = "checkpoint.every",
     .kind = KeyKind::layout,
     .type = ValueType::one_of({"none", "epoch"}) | ValueType::integer(0),
     .default_value = "500",
     .help = "Steps between checkpoints. There is one after the last step too; 0 asks for no "
             "others, and none for none at all.",
     .stands_for_section = true},
    {"checkpoint.keep", KeyKind::layout, ValueType::integer(0), "2",
     "How many of the newest checkpoints stay; 0 for all."},
    {"checkpoint.background", KeyKind::layout, ValueType::one_of({"auto"}) | ValueType::boolean(),
     "auto",
     "Whether a save copies the state to spare host memory, and writes it while training goes on; "
     "auto is true on a GPU."},
    {"log.gradient_hashes", KeyKind::layout, ValueType::boolean(), "false",
     "Records a hash of each parameter's gradient at each step, so that compare can name the first "
     "tensor that differs."},
    {"log.gradient_norms", KeyKind::layout, ValueType::boolean(), "false",
     "Records the norm of each parameter's gradient at each step."},
    {"log.tensorboard", KeyKind::layout, ValueType::boolean(), "false",
     "Writes event files for TensorBoard into the run folder."},
};

std::optional<int64_t> integer_or_word(const Config& config, const std::string& key) {
  return config.is_number(key) ? std::optional(config.integer(key)) : std::nullopt;
}

}  // namespace

bool CheckpointSettings::is_due(int64_t step, bool is_last_step) const {
  return every && (is_last_step || (*every > 0 && step % *every == 0));
}

bool CheckpointSettings::may_precede_first(int64_t steps) const {
  if (!every) return steps == 0;
  // The first save may be on its way to the disk until the second begins.
  return *every == 0 || steps - *every <= *every;
}

CheckpointSettings read_checkpoint_settings(const Config& config, int64_t epoch_steps) {
  return {.every = config.is("checkpoint.every", "epoch")
                       ? epoch_steps
                       : integer_or_word(config, "checkpoint.every"),
          .keep = config.integer("checkpoint.keep"),
          .keeps_best = config.boolean("checkpoint.best"),
          .background = config.is("checkpoint.background", "auto")
                            ? config.is("device", "cuda")
                            : config.boolean("checkpoint.background")};
}

StartSettings read_start_settings(const Config& config) {
  return {.seed = static_cast<uint64_t>(config.integer("seed")),
          .threads = integer_or_word(config, "threads")};
}

RunSettings read_run_settings(Config& config, int64_t epoch_steps, bool has_validation) {
  bool watches = !config.is("epochs", "none");
  for (const char* key : {"eval.patience", "checkpoint.best"}) {
    if (config.is_default(key)) continue;
    if (!has_validation)
      config.reject(key, "nothing is validated. Set data.validation, such as to 0.05.");
    watches = true;
  }
  if (watches && epoch_steps > 0 && !config.is_set("eval.every"))
    config.resolve("eval.every", "epoch");
  for (const char* key : {"eval.every", "checkpoint.every"}) {
    if (epoch_steps == 0 && config.is(key, "epoch"))
      config.reject(key, "this program's task has no epochs. Give a number of steps.");
  }
  return {.steps = config.integer("steps"),
          .steps_key = {config, "steps"},
          .eval = {.is_first = config.boolean("eval.first"),
                   .every = integer_or_word(config, "eval.every").value_or(epoch_steps),
                   .patience = config.integer("eval.patience")},
          .optimizer = read_optimizer(config),
          .checkpoints = read_checkpoint_settings(config, epoch_steps),
          .logs = {.gradient_hashes = config.boolean("log.gradient_hashes"),
                   .gradient_norms = config.boolean("log.gradient_norms"),
                   .tensorboard = config.boolean("log.tensorboard")},
          .budget = read_budget(config)};
}

}  // namespace lockstep::apps

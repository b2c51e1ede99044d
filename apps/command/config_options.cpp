#include "apps/command/config_options.hpp"

#include <algorithm>
#include <filesystem>

#include "apps/train/run_file.hpp"
#include "lockstep/data/corpus.hpp"
#include "lockstep/models/hub.hpp"
#include "runtime/fail.hpp"

namespace lockstep::command {
namespace {

/// Gives the keys that are still unset values that suit those that are set, and lists them.
std::string add_fine_tuning_defaults(Config& config) {
  std::string added;
  const auto offer = [&](const std::string& key, const std::string& value) {
    if (config.is_set(key)) return;
    config.set(key, value, "the built-in config");
    added += fmt::format(" {}={}", key, value);
  };
  const bool shapes_adapter = std::ranges::any_of(config_keys(), [&](const Key& key) {
    return config.is_set(key.name) && key.name != "model.lora.dropout" &&
           (key.name.starts_with("model.lora.") || key.name == "model.add_tokens" ||
            key.name == "model.vocab");
  });
  if (!config.is("model.lora.continue", "true")) offer("model.lora.rank", "16");
  if (!shapes_adapter) offer("model.lora.continue", "auto");
  if (!config.is_set("steps")) offer("epochs", "3");
  offer("data.pack", "false");
  offer("data.validation", "0.05");
  const bool validates =
      !config.is_number("data.validation") || config.number("data.validation") > 0;
  if (validates && !config.is("checkpoint.every", "none")) offer("checkpoint.best", "true");
  if (!config.is("deepspeed", "none")) return added;  // which has the batch and the optimizer

  const int64_t micro = config.is_number("batch.micro") ? config.integer("batch.micro") : 1;
  offer("batch.global", std::to_string((8 + micro - 1) / micro * micro));
  offer("batch.micro", config.integer("batch.global") % 2 == 0 ? "2" : "1");
  const bool trains_all = config.is("model.lora.rank", "0") && config.is_set("model.lora.rank");
  if (config.is("objective.type", "dpo") || config.is("objective.type", "grpo"))
    offer("optimizer.lr", trains_all ? "1e-6" : "2e-5");
  offer("optimizer.lr", trains_all ? "2e-5" : "3e-4");
  offer("optimizer.clip", "1");
  offer("schedule.type", "cosine");
  offer("schedule.convention", "transformers");
  return added;
}

/// Data or a model in the place of CONFIG, or a config that lies with the installed program.
void refuse_mistaken_config(const std::string& file) {
  namespace fs = std::filesystem;
  std::error_code is_absent;
  const fs::path ending = fs::path(file).extension();
  if (ending != ".json" && data_kind(file) != DataKind::text)
    fail<InputError>("{0} is data, not a config. Give it as data.train={0}.", file);
  if (fs::exists(file, is_absent)) return;
  const fs::path prefix = fs::read_symlink("/proc/self/exe", is_absent).parent_path().parent_path();
  if (const fs::path installed = prefix / "share/doc/lockstep" / file;
      fs::is_regular_file(installed, is_absent)) {
    fail<InputError>("there is no {} here. For the config that comes with Lockstep, give {}.", file,
                     installed.string());
  }
  const bool names_config = ending == ".yaml" || ending == ".yml" || ending == ".json";
  if (!names_config && file.find('/') != std::string::npos && is_model_name(file))
    fail<InputError>("there is no config {0}. If that is a model, give model.from={0}.", file);
}

}  // namespace

std::vector<Option> with_config_options(const std::vector<Option>& options) {
  std::vector<Option> all{
      {"CONFIG", Option::Use::optional,
       "A YAML file (default: with model.from, a built-in one for fine-tuning)"},
      {"OVERRIDES", Option::Use::repeated,
       "KEY=VALUE pairs that win over the file, such as zero.stage=3"}};
  all.insert(all.end(), options.begin(), options.end());
  return all;
}

GivenConfig read_given_config(const Arguments& arguments, const std::string& run) {
  const std::string file = arguments.text("CONFIG");
  std::vector<std::string> overrides = arguments.values.at("OVERRIDES");
  std::error_code is_absent;
  if (file.find('=') != std::string::npos && !std::filesystem::exists(file, is_absent)) {
    overrides.insert(overrides.begin(), file);
  } else if (!file.empty()) {
    refuse_mistaken_config(file);
    return {Config(file, overrides), std::filesystem::path(file).stem()};
  }
  if (!run.empty() && apps::holds_run(run)) return {Config(run + "/config.yaml", overrides)};
  if (overrides.empty())
    fail<InputError>("give a CONFIG, or keys such as model.from=NAME data.train=FILE. See --help.");
  Config config("", overrides);
  if (config.is("model.from", "none"))
    return {config, "run", "note: there is no config file, so other keys have their defaults\n"};
  const std::string added = add_fine_tuning_defaults(config);
  return {config, "finetune",
          fmt::format("note: there is no config file, so the built-in fine-tuning config adds{}\n",
                      added)};
}

}  // namespace lockstep::command

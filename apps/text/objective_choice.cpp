#include "apps/text/objective_choice.hpp"

#include "apps/text/adaptation.hpp"
#include "apps/text/saved_model.hpp"
#include "apps/text/tokenizer_choice.hpp"
#include "models/formats/token_tables.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace apps {
namespace {

/// Written only while the program is loaded.
std::map<std::string, RegisterObjective::Make>& registered_objectives() {
  static std::map<std::string, RegisterObjective::Make> objectives;
  return objectives;
}

/// Objectives register in any order, so they are looked up only once a value is read.
ValueType objective_name() {
  return {"next_token, dpo, distill, classify, grpo or one of the program's own",
          [](const std::string& item, const std::string&) {
            return registered_objectives().contains(item) ? std::optional(item) : std::nullopt;
          },
          {"next_token", "dpo", "distill", "classify", "grpo"}};
}

const RegisterKeys objective_keys{{.name = "objective.type",
                                   .type = objective_name(),
                                   .default_value = "next_token",
                                   .help = "What the model is [trained for](post-training.md).",
                                   .stands_for_section = true}};

}  // namespace

std::shared_ptr<Objective> make_objective(Config& config) {
  return registered_objectives().at(config.text("objective.type"))(config);
}

void refuse_unread_objective_keys(const Config& config) {
  for (const Key& key : config_keys()) {
    if (!key.name.starts_with("objective.") || config.was_read(key.name) ||
        config.is_default(key.name))
      continue;
    config.reject(key.name, fmt::format("nothing reads it, since {}. Remove the key, or see "
                                        "docs/post-training.md for the settings that use it.",
                                        config.describe("objective.type")));
  }
}

}  // namespace apps

RegisterObjective::RegisterObjective(const std::string& type, Make make) {
  if (!apps::registered_objectives().emplace(type, std::move(make)).second)
    fail("the objective {} exists already; choose another name", type);
}

std::shared_ptr<LanguageModel> ObjectiveSetup::add_frozen_model(const std::string& key) {
  const apps::Blame blame(config, key);
  const apps::SavedModel saved =
      blame.during([&] { return apps::read_saved_model(config.text(key), "latest"); });
  LanguageModel& frozen = *saved.model;
  apps::make_plain(frozen);
  const std::string change =
      blame.during([&] { return apps::first_changed_token(saved.folder, *tokenizer); });
  if (!change.empty())
    blame.reject(
        fmt::format("it has another tokenizer: {}. Choose a model of the same tokens.", change));
  if (frozen.vocab() < std::min(tokenizer->vocab_size(), model->vocab())) {
    blame.reject(
        fmt::format("it has {} tokens, and the tokenizer {}. Choose a model of the same tokens.",
                    frozen.vocab(), tokenizer->vocab_size()));
  }
  if (frozen.context() < config.integer("model.context"))
    blame.reject(fmt::format("it takes at most {} tokens. Lower model.context.", frozen.context()));
  task.data_hash += "-" + content_hash(frozen);
  frozen.requires_grad_(false);
  apps::quantize_frozen(config, frozen);
  task.frozen_models.push_back(saved.model);
  return saved.model;
}

std::shared_ptr<LanguageModel> ObjectiveSetup::add_frozen_copy() {
  std::shared_ptr<LanguageModel> copy = frozen_copy(*model);
  apps::quantize_frozen(config, *copy);
  task.frozen_models.push_back(copy);
  return copy;
}

}  // namespace lockstep

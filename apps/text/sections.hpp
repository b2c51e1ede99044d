// The `model` and `data` sections of a config.
#pragma once

#include "apps/text/saved_model.hpp"
#include "lockstep/apps/config.hpp"
#include "lockstep/nn/dataset.hpp"

namespace lockstep::apps {

struct TextData {
  std::shared_ptr<Tokenizer> tokenizer;
  std::shared_ptr<TokenDataset> training;
  std::shared_ptr<TokenDataset> validation;  // null for none
  std::string description;
};

/// For a key that names a MODEL: a folder, which becomes absolute, or else a Hugging Face name.
ValueType model_name_or_folder();

TextData read_data(Config& config);

/// Describes the first token that stands for other text in the tokenizer in `folder`, if any does.
std::string first_changed_token(const std::string& folder, const Tokenizer& tokenizer);

/// The model that `model.from` names, if any. It settles the shape's keys as far as that can be
/// done before the data is read.
std::optional<SavedModel> read_base_model(Config& config);
void fit_vocabulary(Config& config, const Tokenizer& tokenizer);
std::shared_ptr<LanguageModel> make_new_model(Config& config, double dropout);

/// Adds the adapters and freezes what the config asks for.
void adapt_model(const Config& config, ModuleBase& model);
bool trains_part(const Config& config);

std::string describe_model(const Config& config, const LanguageModel& model);

}  // namespace lockstep::apps

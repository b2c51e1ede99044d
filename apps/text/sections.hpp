// The `model` and `data` sections of a config.
#pragma once

#include "lockstep/apps/config.hpp"
#include "lockstep/nn/dataset.hpp"
#include "lockstep/nn/models/language_model.hpp"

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

/// Refuses a shape that no vocabulary could mend, so that it can run before the data is read.
void check_model_shape(const Config& config);
std::shared_ptr<LanguageModel> make_model(Config& config, const Tokenizer& tokenizer);
std::string describe_model(const Config& config, const LanguageModel& model);

}  // namespace lockstep::apps

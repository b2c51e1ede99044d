#pragma once

#include "apps/text/data_settings.hpp"
#include "lockstep/data/dataset.hpp"

namespace lockstep::apps {

struct TextData {
  std::shared_ptr<Tokenizer> tokenizer;
  std::shared_ptr<TokenDataset> training;
  std::shared_ptr<TokenDataset> validation;  // null for none
  std::string description;
};

TextData read_data(const DataSettings& settings);

/// Describes the first token that stands for other text in the tokenizer in `folder`, if any does.
std::string first_changed_token(const std::string& folder, const Tokenizer& tokenizer);

}  // namespace lockstep::apps

#pragma once

#include "apps/text/data_settings.hpp"
#include "data/corpus/data_files.hpp"

namespace lockstep::apps {

/// With the new tokens and the chat format, so that both are saved with it. `data` is for chars.
std::shared_ptr<Tokenizer> make_tokenizer(const DataSettings& settings,
                                          const std::vector<DataFiles>& data,
                                          std::string& warnings);

/// Describes the first token that stands for other text in the tokenizer in `folder`, if any does.
std::string first_changed_token(const std::string& folder, const Tokenizer& tokenizer);

}  // namespace lockstep::apps

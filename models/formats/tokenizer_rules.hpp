// The functions of tokenizer_folder.hpp, with a choice of the rules.
#pragma once

#include "data/tokenizers/definition.hpp"

namespace lockstep {

/// A run folder holds its tokenizer as the run used it, so there the file alone always counts.
std::shared_ptr<Tokenizer> load_tokenizer(const std::string& folder, TokenizerRules rules);
std::shared_ptr<Tokenizer> tokenizer_of_model(const std::string& folder, int64_t vocab_size,
                                              TokenizerRules rules);

}  // namespace lockstep

// The tokenizer that comes with a model.
#pragma once

#include "lockstep/data/tokenizer.hpp"

namespace lockstep {

/// Whether a run folder or a Hugging Face folder holds a tokenizer.
bool has_tokenizer(const std::string& folder);

/// From Hugging Face's files it reads BPE and WordPiece as `transformers` does, and refuses
/// anything else by name.
std::shared_ptr<Tokenizer> load_tokenizer(const std::string& folder);

/// The same, but where the folder has no tokenizer of a supported kind, it gives an absent one of
/// `vocab_size` tokens. That one saves the folder's tokenizer files, so that an export keeps them.
std::shared_ptr<Tokenizer> tokenizer_of_model(const std::string& folder, int64_t vocab_size);

}  // namespace lockstep

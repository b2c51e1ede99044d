#pragma once

#include "lockstep/data/tokenizer.hpp"
#include "models/gguf/file.hpp"

namespace lockstep::gguf {

/// The `tokenizer.` keys for a model with so many `rows` of tokens. llama.cpp has a fixed set of
/// tokenizers, and one that is none of them throws InputError.
void describe_tokenizer(const Tokenizer& tokenizer, int64_t rows, const std::vector<Token>& stops,
                        Metadata& metadata);

}  // namespace lockstep::gguf

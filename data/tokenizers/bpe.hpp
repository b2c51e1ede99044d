#pragma once

#include "data/tokenizers/encoder.hpp"

namespace lockstep {

void save_tokenizer_files(const TokenizerFiles& files, const std::string& folder);

std::shared_ptr<Tokenizer> bpe_tokenizer(BpeDefinition definition);
/// Null for a tokenizer of another kind.
const BpeDefinition* bpe_definition_of(const Tokenizer& tokenizer);

/// As encode_parts(), for text that is not the start of its document.
std::vector<Token> encode_continuation(const Tokenizer& tokenizer,
                                       const std::vector<TextPart>& parts);
/// As decode(), likewise.
std::string decode_continuation(const Tokenizer& tokenizer, std::span<const Token> tokens);

/// The first name of a special token in `text`, or nothing.
std::string first_special_name(const Tokenizer& tokenizer, std::string_view text);
/// Text that differs between any two of the library's tokenizers that do.
std::string identity_of(const Tokenizer& tokenizer);

}  // namespace lockstep

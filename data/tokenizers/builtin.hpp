#pragma once

#include "lockstep/data/tokenizer.hpp"

namespace lockstep {

bool is_byte_tokenizer(const Tokenizer& tokenizer);
/// Whether a text's tokens are just those of its characters, one after the other.
bool cuts_between_characters(const Tokenizer& tokenizer);

}  // namespace lockstep

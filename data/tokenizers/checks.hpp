// What every tokenizer demands of its input.
#pragma once

#include "data/text/utf8.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

/// The files are whole, but ask for something that we do not compute.
class UnsupportedTokenizer : public InputError {
 public:
  using InputError::InputError;
};

/// The bytes of `text` that encode() leaves out, or gives the token for the unknown.
int64_t count_lost_bytes(const Tokenizer& tokenizer, std::string_view text);

inline void check_token(Token token, int64_t vocab_size) {
  if (token >= 0 && token < vocab_size) return;
  fail("decode: token {} is outside the vocabulary, 0 to {}", token, vocab_size - 1);
}

inline char32_t take_character(std::string_view& text) {
  const auto byte = static_cast<unsigned char>(text.front());
  if (const auto code = utf8::take(text)) return *code;
  fail<InputError>("the text is not UTF-8 (byte 0x{:02X}). Convert it to UTF-8.", byte);
}

}  // namespace lockstep

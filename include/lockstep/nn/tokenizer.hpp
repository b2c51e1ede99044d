#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

using Token = int32_t;

/// Turns UTF-8 text into tokens, numbered from 0, and back.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  virtual int64_t vocab_size() const = 0;
  /// The token that ends a document, if there is one. No text encodes to it.
  virtual std::optional<Token> end_token() const { return std::nullopt; }

  /// Text that has no tokens throws InputError.
  virtual std::vector<Token> encode(std::string_view text) const = 0;
  /// Always valid UTF-8: bytes that form no character become U+FFFD.
  virtual std::string decode(std::span<const Token> tokens) const = 0;

  /// Writes what load_tokenizer() needs into an existing folder.
  virtual void save(const std::string& folder) const = 0;
};

/// Tokens 0 to 255 are the bytes, and 256 is the end token.
std::shared_ptr<Tokenizer> byte_tokenizer();

/// One token for each character that occurs in `texts`, in the order of their code points.
std::shared_ptr<Tokenizer> char_tokenizer(const std::vector<std::string_view>& texts);

std::shared_ptr<Tokenizer> load_tokenizer(const std::string& folder);

}  // namespace lockstep

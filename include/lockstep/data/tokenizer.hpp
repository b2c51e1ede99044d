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

struct TextPart {
  std::string_view text;
  /// Whether the name of a special token, such as <|endoftext|>, stands for that token here.
  bool has_special_tokens = false;
};

/// What a model says about its chats. See chat.hpp.
struct ChatTemplate {
  std::string source;     // Jinja; empty if the model has none
  std::string bos_token;  // the value of that variable
};

/// Turns UTF-8 text into tokens, numbered from 0, and back.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  virtual int64_t vocab_size() const = 0;
  /// The tokens that belong before and after a document, if any. encode() adds neither.
  virtual std::optional<Token> start_token() const { return std::nullopt; }
  virtual std::optional<Token> end_token() const { return std::nullopt; }
  virtual ChatTemplate chat_template() const { return {}; }

  /// The name of a special token stays text. Text that has no tokens throws InputError.
  virtual std::vector<Token> encode(std::string_view text) const = 0;
  /// Encodes the parts as one text.
  virtual std::vector<Token> encode_parts(const std::vector<TextPart>& parts) const;
  /// Always valid UTF-8: bytes that form no character become U+FFFD.
  virtual std::string decode(std::span<const Token> tokens) const = 0;

  /// Writes what load_tokenizer() needs into an existing folder.
  virtual void save(const std::string& folder) const = 0;
};

/// Tokens 0 to 255 are the bytes, and 256 is the end token.
std::shared_ptr<Tokenizer> byte_tokenizer();

/// One token for each character that occurs in `texts`, in the order of their code points.
std::shared_ptr<Tokenizer> char_tokenizer(const std::vector<std::string_view>& texts);

/// Stands in where there are token files and no tokenizer. It refuses to encode and to decode, and
/// saves nothing.
std::shared_ptr<Tokenizer> absent_tokenizer(int64_t vocab_size);
bool is_absent(const Tokenizer& tokenizer);

}  // namespace lockstep

// The tokenizers that need no training: bytes and characters.
#include <algorithm>

#include "data/tokenizers/builtin.hpp"
#include "data/tokenizers/checks.hpp"
#include "data/tokenizers/vocabulary_file.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

class ByteTokenizer : public Tokenizer {
 public:
  int64_t vocab_size() const override { return kEnd + 1; }
  std::optional<Token> end_token() const override { return kEnd; }
  /// Nobody has chosen a format for bytes, and Zephyr's needs no special token but the end.
  ChatTemplate chat_template() const override {
    return {R"({% for m in messages %}{% if m.role == 'user' %})"
            R"({{ '<|user|>\n' + m.content + eos_token + '\n' }}{% elif m.role == 'system' %})"
            R"({{ '<|system|>\n' + m.content + eos_token + '\n' }}{% else %})"
            R"({{ '<|assistant|>\n' + m.content + eos_token + '\n' }}{% endif %}{% endfor %})"
            R"({% if add_generation_prompt %}{{ '<|assistant|>\n' }}{% endif %})"};
  }

  std::vector<Token> encode(std::string_view text) const override {
    const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
    return {bytes, bytes + text.size()};
  }

  std::string decode(std::span<const Token> tokens) const override {
    std::string bytes;
    for (const Token token : tokens) {
      check_token(token, vocab_size());
      if (token != kEnd) bytes += static_cast<char>(token);
    }
    return utf8::repaired(bytes);
  }

  void save(const std::string& folder) const override {
    VocabularyFile{"bytes"}.write(folder, chat_template().source);
  }

 private:
  static constexpr Token kEnd = 256;
};

class CharTokenizer : public Tokenizer {
 public:
  explicit CharTokenizer(const std::vector<std::string_view>& texts) {
    for (std::string_view text : texts) {
      while (!text.empty()) {
        const char32_t code = take_character(text);
        if (code >= token_of_.size()) token_of_.resize(code + 1, kAbsent);
        token_of_[code] = 0;
      }
    }
    for (char32_t code = 0; code < token_of_.size(); ++code) {
      if (token_of_[code] == kAbsent) continue;
      token_of_[code] = static_cast<Token>(characters_.size());
      characters_ += code;
    }
  }

  int64_t vocab_size() const override { return static_cast<int64_t>(characters_.size()); }

  std::vector<Token> encode(std::string_view text) const override {
    std::vector<Token> tokens;
    tokens.reserve(text.size());
    while (!text.empty()) {
      const char32_t code = take_character(text);
      if (code >= token_of_.size() || token_of_[code] == kAbsent) fail_unknown(code);
      tokens.push_back(token_of_[code]);
    }
    return tokens;
  }

  std::string decode(std::span<const Token> tokens) const override {
    std::string text;
    for (const Token token : tokens) {
      check_token(token, vocab_size());
      utf8::append(text, characters_[token]);
    }
    return text;
  }

  void save(const std::string& folder) const override {
    VocabularyFile file{"chars"};
    for (const char32_t code : characters_) utf8::append(file.characters, code);
    file.write(folder);
  }

 private:
  static constexpr Token kAbsent = -1;

  [[noreturn]] static void fail_unknown(char32_t code) {
    std::string shown;
    utf8::append(shown, code < ' ' ? U' ' : code);
    fail<InputError>(
        "the character '{}' (U+{:04X}) has no token, since the text that the vocabulary was made "
        "from lacks it. Leave it out, or train with the bytes tokenizer.",
        shown, static_cast<uint32_t>(code));
  }

  std::u32string characters_;    // by token
  std::vector<Token> token_of_;  // by code point
};

}  // namespace

std::vector<Token> Tokenizer::encode_parts(const std::vector<TextPart>& parts) const {
  std::string text;
  for (const TextPart& part : parts) text += part.text;
  return encode(text);
}

bool is_byte_tokenizer(const Tokenizer& tokenizer) {
  return dynamic_cast<const ByteTokenizer*>(&tokenizer) != nullptr;
}

bool cuts_between_characters(const Tokenizer& tokenizer) {
  return is_byte_tokenizer(tokenizer) || dynamic_cast<const CharTokenizer*>(&tokenizer) != nullptr;
}

std::shared_ptr<Tokenizer> byte_tokenizer() { return std::make_shared<ByteTokenizer>(); }

std::shared_ptr<Tokenizer> char_tokenizer(const std::vector<std::string_view>& texts) {
  return std::make_shared<CharTokenizer>(texts);
}

}  // namespace lockstep

#pragma once

#include "lockstep/data/tokenizer.hpp"

namespace lockstep::generation {

/// The text of tokens that come one at a time, up to the first stop string.
class TextStream {
 public:
  /// Some tokenizers drop the first space of a text, unless it `continues` another.
  TextStream(const Tokenizer& tokenizer, std::span<const std::string> stop_strings, bool continues)
      : tokenizer_(&tokenizer), stop_strings_(stop_strings), continues_(continues) {}

  void add(Token token);
  /// No more tokens come.
  void close();

  bool has_stopped() const { return has_stopped_; }
  const std::string& text() const { return text_; }
  /// The new text since the last call. What may be the start of a stop string is held back.
  std::string_view take();

 private:
  std::string pending_text() const;
  void append(const std::string& more);

  const Tokenizer* tokenizer_;
  std::span<const std::string> stop_strings_;
  bool continues_;
  std::vector<Token> pending_;  // they end in the middle of a character
  std::string text_;
  size_t taken_ = 0;
  bool has_stopped_ = false;
  bool is_closed_ = false;
};

}  // namespace lockstep::generation

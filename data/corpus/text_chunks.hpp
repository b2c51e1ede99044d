// A long text in chunks whose tokens, put together, are those of the whole.
#pragma once

#include "data/text/text_stream.hpp"
#include "lockstep/data/tokenizer.hpp"

namespace lockstep {

struct TextChunk {
  /// Starts with the end of the chunk before, which the tokenizer sees too.
  std::string text;
  size_t overlap_bytes = 0;
  size_t overlap_tokens = 0;
};

class TextChunks {
 public:
  TextChunks(const std::string& path, const Tokenizer& tokenizer, bool has_special_tokens)
      : stream_(path), tokenizer_(tokenizer), has_special_tokens_(has_special_tokens) {}

  std::optional<TextChunk> next();
  /// Threads may call it at once.
  std::vector<Token> tokens_of(const TextChunk& chunk) const;

  const std::string& path() const { return stream_.path(); }
  int64_t bytes_read() const { return stream_.bytes_read(); }

 private:
  std::vector<Token> encode(std::string_view text) const;
  /// Takes the text up to `cut`, if the tokens on its two sides do not depend on each other.
  std::optional<TextChunk> try_cut(size_t cut);

  TextStream stream_;
  const Tokenizer& tokenizer_;
  bool has_special_tokens_;
  TextChunk open_;
};

}  // namespace lockstep

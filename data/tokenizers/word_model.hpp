// Cuts one word into tokens, by byte-pair encoding or as WordPiece does.
#pragma once

#include <array>
#include <unordered_map>

#include "lockstep/data/tokenizer.hpp"

namespace lockstep {

class WordModel {
 public:
  static constexpr Token kNone = -1;

  /// Memory that encode() reuses from word to word.
  struct Scratch {
    struct Symbol {
      Token token;
      int32_t previous, next;
      int32_t begin;  // in the word
    };
    std::vector<Symbol> symbols;
    std::vector<uint64_t> queue;  // a heap of ranks, each above the position of its pair
    std::string word;
    std::vector<int32_t> begins;  // of the last word's tokens
  };

  WordModel() { token_of_byte_.fill(kNone); }

  void add_token(const std::string& bytes, Token token);
  /// Earlier merges go first. False if a part or the result has no token.
  bool add_merge(const std::string& left, const std::string& right);

  /// Words then start as characters and not as bytes. A character without a token becomes these
  /// tokens for its bytes, where they are all there.
  void start_from_characters(const std::array<Token, 256>& byte_fallback);

  bool loses_nothing() const;
  int64_t count_bytes_without_token(std::string_view text) const;

  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const;

  /// Whether a word that is a token itself stays one, whatever the merges would give.
  bool prefers_whole_words = false;
  /// For a symbol that has no token. Without one it is left out, as `tokenizers` does.
  Token unknown = kNone;
  bool fuses_unknown = false;

  /// In place of merges: the longest token that fits is taken, again and again. A word that cannot
  /// be covered so, or is too long, becomes one `unknown`.
  struct WordPiece {
    std::string prefix;  // of the tokens that continue a word
    int64_t most_characters;
  };
  std::optional<WordPiece> word_piece;

 private:
  struct Merge {
    uint32_t rank;
    Token result;
  };

  static uint64_t pair_of(Token left, Token right) {
    return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
  }
  Token token_of(const std::string& bytes) const;
  const Merge* merge_at(const Scratch& scratch, int32_t position) const;
  /// Calls visit(begin, size, token) for each first symbol, with kNone for one that has no token.
  template <class Visit>
  void for_each_symbol(std::string_view word, const Visit& visit) const;
  void split_into_symbols(std::string_view word, Scratch& scratch) const;
  bool cover_with_pieces(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const;

  std::unordered_map<std::string, Token> tokens_;
  std::array<Token, 256> token_of_byte_{};
  std::unordered_map<uint64_t, Merge> merges_;
  uint32_t next_rank_ = 0;
  size_t longest_token_ = 0;
  bool starts_from_characters_ = false;
};

}  // namespace lockstep

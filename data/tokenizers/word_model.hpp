// Byte-pair encoding of one word.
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
    };
    std::vector<Symbol> symbols;
    std::vector<uint64_t> queue;  // a heap of ranks, each above the position of its pair
    std::string word;
  };

  WordModel() { token_of_byte_.fill(kNone); }

  void add_token(const std::string& bytes, Token token);
  /// Earlier merges go first. False if a part or the result has no token.
  bool add_merge(const std::string& left, const std::string& right);

  bool has_every_byte() const;
  int64_t count_bytes_without_token(std::string_view text) const;

  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const;

  /// Whether a word that is a token itself stays one, whatever the merges would give.
  bool prefers_whole_words = false;
  /// For a byte that has no token. Without one such a byte is left out, as `tokenizers` does.
  Token unknown = kNone;
  bool fuses_unknown = false;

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
  void split_into_bytes(std::string_view word, Scratch& scratch) const;

  std::unordered_map<std::string, Token> tokens_;
  std::array<Token, 256> token_of_byte_{};
  std::unordered_map<uint64_t, Merge> merges_;
  uint32_t next_rank_ = 0;
};

}  // namespace lockstep

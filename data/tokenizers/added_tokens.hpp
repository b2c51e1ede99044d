// Tokens that are found in the text as a whole, before it is split into words.
#pragma once

#include <array>
#include <functional>

#include "lockstep/data/tokenizer.hpp"

namespace lockstep {

struct AddedToken {
  std::string text;
  Token token = 0;
  bool is_special = false;
  bool takes_space_before = false;
  bool takes_space_after = false;
  bool is_single_word = false;  // no letter or digit may touch it
};

class AddedTokens {
 public:
  /// The text before a token, and that token. The last piece has none.
  struct Piece {
    std::string_view text;
    std::optional<Token> token;
    std::string_view name;  // where the token stands
  };
  using Permission = std::function<bool(size_t begin, size_t end)>;

  /// The text must not be empty.
  void add(const AddedToken& added);

  /// Takes the leftmost match, and of those the longest. A special token counts only where
  /// `allows_special` agrees to its bytes.
  std::vector<Piece> split(std::string_view text, const Permission& allows_special) const;

 private:
  const AddedToken* longest_at(std::string_view text) const;

  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // longest first
};

}  // namespace lockstep

#pragma once

#include "lockstep/data/token_sequence.hpp"

namespace lockstep {

/// Where the tokens of a sequence lie. Threads may read at once.
class TokenSequence::Source {
 public:
  virtual ~Source() = default;
  virtual void read(int64_t begin, std::span<Token> into) const = 0;
  virtual uint64_t hash(int64_t begin, int64_t count) const = 0;
};

}  // namespace lockstep

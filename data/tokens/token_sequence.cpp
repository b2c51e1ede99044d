#include <xxhash.h>

#include <algorithm>

#include "data/tokens/token_source.hpp"
#include "runtime/fail.hpp"
#include "runtime/philox.hpp"

namespace lockstep {
namespace {

class TokensInMemory : public TokenSequence::Source {
 public:
  explicit TokensInMemory(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  void read(int64_t begin, std::span<Token> into) const override {
    std::copy_n(&tokens_[begin], into.size(), into.data());
  }
  uint64_t hash(int64_t begin, int64_t count) const override {
    return XXH3_64bits(&tokens_[begin], count * sizeof(Token));
  }

 private:
  std::vector<Token> tokens_;
};

}  // namespace

TokenSequence::TokenSequence(std::vector<Token> tokens) {
  const int64_t count = std::ssize(tokens);
  add(std::make_shared<TokensInMemory>(std::move(tokens)), 0, count);
}

TokenSequence::TokenSequence(std::shared_ptr<const Source> source, int64_t count) {
  add(std::move(source), 0, count);
}

void TokenSequence::add(std::shared_ptr<const Source> source, int64_t begin, int64_t count) {
  if (count == 0) return;
  size_ += count;
  stretches_.push_back({std::move(source), begin, count, size_});
}

void TokenSequence::append(const TokenSequence& more) {
  for (const Stretch& stretch : std::vector(more.stretches_)) {  // `more` may be this one
    add(stretch.source, stretch.begin, stretch.count);
  }
}

TokenSequence TokenSequence::slice(int64_t begin, int64_t count) const {
  if (begin < 0 || count < 0 || count > size_ - begin) {
    fail("cannot take {} tokens from position {} on: there are {}", count, begin, size_);
  }
  TokenSequence part;
  auto stretch = std::partition_point(stretches_.begin(), stretches_.end(),
                                      [&](const Stretch& each) { return each.end <= begin; });
  for (; part.size_ < count; ++stretch) {
    const int64_t left = stretch->end - (begin + part.size_);
    part.add(stretch->source, stretch->begin + stretch->count - left,
             std::min(left, count - part.size_));
  }
  return part;
}

std::vector<Token> TokenSequence::read(int64_t begin, int64_t count) const {
  const TokenSequence part = slice(begin, count);
  std::vector<Token> tokens(count);
  for (const Stretch& stretch : part.stretches_) {
    stretch.source->read(stretch.begin,
                         std::span(tokens).subspan(stretch.end - stretch.count, stretch.count));
  }
  return tokens;
}

std::string TokenSequence::hash() const {
  uint64_t hash = 0;
  for (const Stretch& stretch : stretches_) {
    const uint64_t own = stretch.source->hash(stretch.begin, stretch.count);
    hash = &stretch == stretches_.data() ? own : mix(hash, own);
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace lockstep

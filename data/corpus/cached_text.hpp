#pragma once

#include <xxhash.h>

#include "data/tokens/token_cache.hpp"
#include "data/tokens/token_source.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

/// The tokens of a text, in a cache. They hash as they would in memory.
class CachedText : public TokenSequence::Source {
 public:
  CachedText(std::shared_ptr<const ByteStore> tokens, TokenCache cache, std::string key)
      : tokens_(std::move(tokens)), cache_(std::move(cache)), key_(std::move(key)) {}

  void read(int64_t begin, std::span<Token> into) const override {
    tokens_->read(begin * int64_t{sizeof(Token)}, into.data(),
                  static_cast<int64_t>(into.size_bytes()));
  }

  uint64_t hash(int64_t begin, int64_t count) const override {
    const std::string key = key_.empty() ? "" : fmt::format("{} hash {} {}", key_, begin, count);
    const auto fill = [&](const TokenCache::Stores&) {
      return std::to_string(read_hash(begin, count));
    };
    return std::stoull(cache_.fetch(key, 0, fill).summary);
  }

 private:
  uint64_t read_hash(int64_t begin, int64_t count) const {
    constexpr int64_t kAtOnce = 1 << 16;
    const std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state(XXH3_createState(),
                                                                                XXH3_freeState);
    XXH3_64bits_reset(state.get());
    for (int64_t done = 0; done < count; done += kAtOnce) {
      const std::vector<Token> block =
          tokens_->get<Token>(begin + done, std::min(kAtOnce, count - done));
      XXH3_64bits_update(state.get(), block.data(), block.size() * sizeof(Token));
    }
    return XXH3_64bits_digest(state.get());
  }

  std::shared_ptr<const ByteStore> tokens_;
  TokenCache cache_;
  std::string key_;
};

}  // namespace lockstep

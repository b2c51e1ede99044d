#pragma once

#include "data/tokens/token_cache.hpp"
#include "lockstep/data/chat.hpp"

namespace lockstep {

/// A token, and in the top bit whether it is a target.
struct MarkedToken {
  static constexpr uint32_t kTarget = uint32_t{1} << 31;
  uint32_t bits;

  Token token() const { return static_cast<Token>(bits & ~kTarget); }
  bool is_target() const { return (bits & kTarget) != 0; }
};

/// Consecutive documents of two stores: one of all their tokens, and one of their places.
class Documents {
 public:
  struct Place {
    int64_t offset;
    int64_t length;
    uint64_t hash;
  };

  /// Documents on their way into the stores.
  class Batch {
   public:
    void add(const Document& document);
    void append_to(const TokenCache::Stores& stores) const;

   private:
    std::vector<MarkedToken> tokens_;
    std::vector<Place> places_;
  };
  static constexpr int kStores = 2;

  Documents() = default;
  /// `key` is that of the stores in their cache.
  Documents(TokenCache::Stores stores, std::string key);

  int64_t size() const { return count_; }
  Documents slice(int64_t first, int64_t count) const;
  /// For what is derived from these documents; empty if they are not kept.
  std::string key() const;

  std::vector<MarkedToken> tokens(int64_t offset, int64_t count) const;
  void for_each_place(const std::function<void(const Place&)>& visit) const;
  void for_each(
      const std::function<void(int64_t offset, std::span<const MarkedToken>)>& visit) const;

 private:
  TokenCache::Stores stores_;
  std::string key_;
  int64_t first_ = 0;
  int64_t count_ = 0;
};

Document unmarked(std::span<const MarkedToken> tokens);

}  // namespace lockstep

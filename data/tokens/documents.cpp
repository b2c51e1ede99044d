#include "data/tokens/documents.hpp"

#include <xxhash.h>

#include "runtime/fail.hpp"

namespace lockstep {

void Documents::Batch::add(const Document& document) {
  const size_t offset = tokens_.size();
  for (size_t i = 0; i < document.tokens.size(); ++i) {
    if (document.tokens[i] < 0) fail("a document holds the token {}", document.tokens[i]);
    tokens_.push_back({static_cast<uint32_t>(document.tokens[i]) |
                       (document.is_target[i] ? MarkedToken::kTarget : 0)});
  }
  places_.push_back({static_cast<int64_t>(offset), std::ssize(document.tokens),
                     XXH3_64bits(document.tokens.data(), document.tokens.size() * sizeof(Token))});
}

void Documents::Batch::append_to(const TokenCache::Stores& stores) const {
  for (Place place : places_) {
    place.offset += stores[0]->count<MarkedToken>();
    stores[1]->push(place);
  }
  stores[0]->append(tokens_.data(), static_cast<int64_t>(tokens_.size() * sizeof(MarkedToken)));
}

Documents::Documents(TokenCache::Stores stores, std::string key)
    : stores_(std::move(stores)), key_(std::move(key)), count_(stores_[1]->count<Place>()) {}

Documents Documents::slice(int64_t first, int64_t count) const {
  Documents part = *this;
  part.first_ += first;
  part.count_ = count;
  return part;
}

std::string Documents::key() const {
  return key_.empty() ? "" : fmt::format("{} documents {} {}", key_, first_, count_);
}

std::vector<MarkedToken> Documents::tokens(int64_t offset, int64_t count) const {
  return stores_[0]->get<MarkedToken>(offset, count);
}

void Documents::for_each_place(const std::function<void(const Place&)>& visit) const {
  constexpr int64_t kAtOnce = 4096;
  for (int64_t done = 0; done < count_; done += kAtOnce) {
    for (const Place& place :
         stores_[1]->get<Place>(first_ + done, std::min(kAtOnce, count_ - done)))
      visit(place);
  }
}

void Documents::for_each(
    const std::function<void(int64_t, std::span<const MarkedToken>)>& visit) const {
  constexpr int64_t kAtOnce = 1 << 16;
  std::vector<MarkedToken> block;
  int64_t start = 0;
  for_each_place([&](const Place& place) {
    if (block.empty() || place.offset + place.length > start + std::ssize(block)) {
      start = place.offset;
      const int64_t left = stores_[0]->count<MarkedToken>() - start;
      block = tokens(start, std::max(place.length, std::min(kAtOnce, left)));
    }
    visit(place.offset, std::span(block).subspan(place.offset - start, place.length));
  });
}

Document unmarked(std::span<const MarkedToken> tokens) {
  Document document;
  for (const MarkedToken each : tokens) {
    document.tokens.push_back(each.token());
    document.is_target.push_back(each.is_target());
  }
  return document;
}

}  // namespace lockstep

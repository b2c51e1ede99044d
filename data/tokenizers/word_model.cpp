#include "data/tokenizers/word_model.hpp"

#include <algorithm>

#include "runtime/fail.hpp"

namespace lockstep {

void WordModel::add_token(const std::string& bytes, Token token) {
  tokens_[bytes] = token;
  if (bytes.size() == 1) token_of_byte_[static_cast<unsigned char>(bytes[0])] = token;
}

bool WordModel::add_merge(const std::string& left, const std::string& right) {
  const Token first = token_of(left);
  const Token second = token_of(right);
  const Token result = token_of(left + right);
  if (first == kNone || second == kNone || result == kNone) return false;
  merges_[pair_of(first, second)] = {next_rank_++, result};
  return true;
}

bool WordModel::has_every_byte() const { return std::ranges::count(token_of_byte_, kNone) == 0; }

int64_t WordModel::count_bytes_without_token(std::string_view text) const {
  return std::ranges::count_if(text,
                               [&](unsigned char byte) { return token_of_byte_[byte] == kNone; });
}

Token WordModel::token_of(const std::string& bytes) const {
  const auto found = tokens_.find(bytes);
  return found == tokens_.end() ? kNone : found->second;
}

const WordModel::Merge* WordModel::merge_at(const Scratch& scratch, int32_t position) const {
  if (position < 0) return nullptr;
  const Scratch::Symbol& symbol = scratch.symbols[position];
  if (symbol.token == kNone || symbol.next < 0) return nullptr;
  const auto found = merges_.find(pair_of(symbol.token, scratch.symbols[symbol.next].token));
  return found == merges_.end() ? nullptr : &found->second;
}

void WordModel::split_into_bytes(std::string_view word, Scratch& scratch) const {
  if (word.size() >= INT32_MAX) {
    fail<InputError>("the text has a word of {} bytes. Break it into lines.", word.size());
  }
  scratch.symbols.clear();
  bool after_unknown = false;
  for (const char byte : word) {
    const Token token = token_of_byte_[static_cast<unsigned char>(byte)];
    const bool is_left_out =
        token == kNone && (unknown == kNone || (fuses_unknown && after_unknown));
    after_unknown = token == kNone;
    if (is_left_out) continue;
    const auto position = static_cast<int32_t>(scratch.symbols.size());
    scratch.symbols.push_back({token == kNone ? unknown : token, position - 1, position + 1});
  }
  if (!scratch.symbols.empty()) scratch.symbols.back().next = -1;
}

void WordModel::encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const {
  if (prefers_whole_words) {
    const Token whole = token_of(scratch.word.assign(word));
    if (whole != kNone) {
      tokens.push_back(whole);
      return;
    }
  }
  split_into_bytes(word, scratch);
  auto& symbols = scratch.symbols;
  auto& queue = scratch.queue;
  const auto offer = [&](int32_t position) {
    const Merge* merge = merge_at(scratch, position);
    if (merge == nullptr) return;
    queue.push_back(uint64_t{merge->rank} << 32 | static_cast<uint32_t>(position));
    std::push_heap(queue.begin(), queue.end(), std::greater());
  };
  for (int32_t position = 0; position + 1 < std::ssize(symbols); ++position) offer(position);

  while (!queue.empty()) {
    std::pop_heap(queue.begin(), queue.end(), std::greater());
    const uint64_t rank = queue.back() >> 32;
    const auto position = static_cast<int32_t>(queue.back() & UINT32_MAX);
    queue.pop_back();
    const Merge* merge = merge_at(scratch, position);
    if (merge == nullptr || merge->rank != rank) continue;  // another merge took part of the pair

    Scratch::Symbol& left = symbols[position];
    Scratch::Symbol& right = symbols[left.next];
    left.token = merge->result;
    left.next = right.next;
    right.token = kNone;
    if (left.next >= 0) symbols[left.next].previous = position;
    offer(left.previous);
    offer(position);
  }
  for (const Scratch::Symbol& symbol : symbols) {
    if (symbol.token != kNone) tokens.push_back(symbol.token);
  }
}

}  // namespace lockstep

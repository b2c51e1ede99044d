#include "data/tokenizers/word_model.hpp"

#include <algorithm>

#include "data/text/utf8.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

void WordModel::add_token(const std::string& bytes, Token token) {
  tokens_[bytes] = token;
  longest_token_ = std::max(longest_token_, bytes.size());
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

void WordModel::start_from_characters(const std::array<Token, 256>& byte_fallback) {
  starts_from_characters_ = true;
  token_of_byte_ = byte_fallback;
}

template <class Visit>
void WordModel::for_each_symbol(std::string_view word, const Visit& visit) const {
  const auto token_of_byte = [&](unsigned char byte) { return token_of_byte_[byte]; };
  if (!starts_from_characters_) {
    for (size_t at = 0; at < word.size(); ++at) visit(at, 1, token_of_byte(word[at]));
    return;
  }
  for (std::string_view rest = word; !rest.empty();) {
    const size_t begin = word.size() - rest.size();
    utf8::take(rest);
    const std::string character(word.substr(begin, word.size() - rest.size() - begin));
    const Token token = token_of(character);
    if (token != kNone || std::ranges::count(character, kNone, token_of_byte) > 0) {
      visit(begin, character.size(), token);
      continue;
    }
    for (size_t i = 0; i < character.size(); ++i) visit(begin + i, 1, token_of_byte(character[i]));
  }
}

bool WordModel::loses_nothing() const { return std::ranges::count(token_of_byte_, kNone) == 0; }

int64_t WordModel::count_bytes_without_token(std::string_view text) const {
  size_t lost = 0;
  if (word_piece) {
    for (std::string_view rest = text; !rest.empty();) {
      const char* begin = rest.data();
      const bool is_space = utf8::is_white_space(utf8::take(rest).value_or(0));
      const std::string character(begin, rest.data());
      if (is_space || tokens_.contains(character)) continue;
      if (!tokens_.contains(word_piece->prefix + character)) lost += character.size();
    }
    return static_cast<int64_t>(lost);
  }
  for_each_symbol(text,
                  [&](size_t, size_t size, Token token) { lost += token == kNone ? size : 0; });
  return static_cast<int64_t>(lost);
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

void WordModel::split_into_symbols(std::string_view word, Scratch& scratch) const {
  if (word.size() >= INT32_MAX) {
    fail<InputError>("the text has a word of {} bytes. Break it into lines.", word.size());
  }
  scratch.symbols.clear();
  bool after_unknown = false;
  for_each_symbol(word, [&](size_t begin, size_t, Token token) {
    const bool is_left_out =
        token == kNone && (unknown == kNone || (fuses_unknown && after_unknown));
    after_unknown = token == kNone;
    if (is_left_out) return;
    const auto position = static_cast<int32_t>(scratch.symbols.size());
    scratch.symbols.push_back({token == kNone ? unknown : token, position - 1, position + 1,
                               static_cast<int32_t>(begin)});
  });
  if (!scratch.symbols.empty()) scratch.symbols.back().next = -1;
}

bool WordModel::cover_with_pieces(std::string_view word, Scratch& scratch,
                                  std::vector<Token>& tokens) const {
  const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  if (std::ranges::count_if(word, starts_character) > word_piece->most_characters) return false;
  for (size_t begin = 0, end = 0; begin < word.size(); begin = end) {
    scratch.word.assign(begin > 0 ? word_piece->prefix : "")
        .append(word.substr(begin, longest_token_));
    end = std::min(begin + longest_token_, word.size());
    Token token = kNone;
    for (; end > begin && (token = token_of(scratch.word)) == kNone; --end) scratch.word.pop_back();
    if (token == kNone) return false;
    tokens.push_back(token);
    scratch.begins.push_back(static_cast<int32_t>(begin));
  }
  return true;
}

void WordModel::encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const {
  scratch.begins.clear();
  if (word_piece) {
    const size_t earlier = tokens.size();
    if (cover_with_pieces(word, scratch, tokens)) return;
    tokens.resize(earlier);
    tokens.push_back(unknown);
    scratch.begins.assign(1, 0);
    return;
  }
  if (prefers_whole_words) {
    const Token whole = token_of(scratch.word.assign(word));
    if (whole != kNone) {
      tokens.push_back(whole);
      scratch.begins.push_back(0);
      return;
    }
  }
  split_into_symbols(word, scratch);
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
    if (symbol.token == kNone) continue;
    tokens.push_back(symbol.token);
    scratch.begins.push_back(symbol.begin);
  }
}

}  // namespace lockstep

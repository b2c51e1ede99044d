#include "data/tokenizers/added_tokens.hpp"

#include <algorithm>

#include "data/text/utf8.hpp"

namespace lockstep {
namespace {

size_t leading_space(std::string_view text) {
  return text.size() - utf8::without_leading(text, utf8::is_white_space).size();
}

bool starts_with_word(std::string_view text) {
  if (text.empty()) return false;
  const auto code = static_cast<utf8proc_int32_t>(utf8::take(text).value_or(utf8::kReplacement));
  const std::string_view category = utf8proc_category_string(code);
  return category[0] == 'L' || category[0] == 'M' || category == "Nd" || category == "Nl" ||
         category == "Pc";
}

bool touches_word(std::string_view text, size_t begin, size_t end) {
  size_t before = begin > 0 ? begin - 1 : 0;
  while (before > 0 && (text[before] & 0xC0) == 0x80) --before;
  return starts_with_word(text.substr(before, begin - before)) ||
         starts_with_word(text.substr(end));
}

}  // namespace

void AddedTokens::add(const AddedToken& added) {
  auto& list = by_first_byte_[static_cast<unsigned char>(added.text[0])];
  const auto is_shorter = [&](const AddedToken& other) {
    return other.text.size() < added.text.size();
  };
  list.insert(std::partition_point(list.begin(), list.end(), std::not_fn(is_shorter)), added);
}

const AddedToken* AddedTokens::longest_at(std::string_view text) const {
  for (const AddedToken& added : by_first_byte_[static_cast<unsigned char>(text[0])]) {
    if (text.starts_with(added.text)) return &added;
  }
  return nullptr;
}

std::vector<AddedTokens::Piece> AddedTokens::split(std::string_view text,
                                                   const Permission& allows_special) const {
  std::vector<Piece> pieces;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* added = longest_at(text.substr(at));
    const size_t begin = at;
    at += added != nullptr ? added->text.size() : 1;
    if (added == nullptr || (added->is_special && !allows_special(begin, at))) continue;

    if (added->is_single_word && touches_word(text, begin, at)) continue;
    std::string_view before = done < begin ? text.substr(done, begin - done) : std::string_view();
    if (added->takes_space_before) before = utf8::without_trailing(before, utf8::is_white_space);
    pieces.push_back({before, added->token, text.substr(begin, at - begin)});
    done = at + (added->takes_space_after ? leading_space(text.substr(at)) : 0);
  }
  pieces.push_back({text.substr(done), std::nullopt});
  return pieces;
}

}  // namespace lockstep

#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep::utf8 {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;
inline constexpr char32_t kReplacement = 0xFFFD;

constexpr bool is_character(char32_t code) {
  return code <= kLastCodePoint && (code < 0xD800 || code > 0xDFFF);
}

/// Removes the first character from `text`, which must not be empty. If the bytes there form none,
/// it removes one byte and returns nothing.
inline std::optional<char32_t> take(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  if (lead < 0xC0 || lead >= 0xF8) return std::nullopt;
  const size_t following = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
  if (text.size() < following) return std::nullopt;
  char32_t code = lead & (0x3F >> following);
  for (const char byte : text.substr(0, following)) {
    if ((byte & 0xC0) != 0x80) return std::nullopt;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr char32_t kLeastOfLength[] = {0, 0x80, 0x800, 0x10000};
  if (code < kLeastOfLength[following] || !is_character(code)) return std::nullopt;
  text.remove_prefix(following);
  return code;
}

inline void append(std::string& text, char32_t code) {
  const int following = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr char32_t kLeadBits[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kLeadBits[following] | code >> (6 * following));
  for (int i = following - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
  }
}

/// `bytes` with U+FFFD for each byte that is part of no character.
inline std::string repaired(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) append(text, take(bytes).value_or(kReplacement));
  return text;
}

inline bool is_white_space(char32_t code) {
  constexpr std::u32string_view kOthers = U"\x20\x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000";
  return (code >= 0x9 && code <= 0xD) || (code >= 0x2000 && code <= 0x200A) ||
         kOthers.find(code) != std::u32string_view::npos;
}

inline std::string_view without_leading(std::string_view text, bool (*goes)(char32_t)) {
  for (std::string_view rest = text; !rest.empty() && goes(take(rest).value_or(kReplacement));) {
    text = rest;
  }
  return text;
}

inline std::string_view without_trailing(std::string_view text, bool (*goes)(char32_t)) {
  while (!text.empty()) {
    size_t start = text.size() - 1;
    while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
    std::string_view last = text.substr(start);
    if (!goes(take(last).value_or(kReplacement))) break;
    text = text.substr(0, start);
  }
  return text;
}

}  // namespace lockstep::utf8

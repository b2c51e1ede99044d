#pragma once

#include <utf8proc.h>

#include <optional>
#include <string>
#include <string_view>

namespace lockstep::utf8 {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;
inline constexpr char32_t kReplacement = 0xFFFD;

inline bool is_character(char32_t code) {
  return utf8proc_codepoint_valid(static_cast<utf8proc_int32_t>(code));
}

/// Removes the first character from `text`, which must not be empty. If the bytes there form none,
/// it removes one byte and returns nothing.
inline std::optional<char32_t> take(std::string_view& text) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  text.remove_prefix(length > 0 ? length : 1);
  return length > 0 ? std::optional<char32_t>(code) : std::nullopt;
}

inline void append(std::string& text, char32_t code) {
  utf8proc_uint8_t bytes[4];
  const utf8proc_ssize_t length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes);
  text.append(reinterpret_cast<const char*>(bytes), length);
}

/// `bytes` with U+FFFD for each byte that is part of no character.
inline std::string repaired(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) append(text, take(bytes).value_or(kReplacement));
  return text;
}

inline bool is_white_space(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

inline std::string_view without_leading(std::string_view text, bool (*goes)(char32_t)) {
  for (std::string_view rest = text; !rest.empty() && goes(take(rest).value_or(kReplacement));) {
    text = rest;
  }
  return text;
}

inline std::string_view without_trailing(std::string_view text, bool (*goes)(char32_t)) {
  size_t kept = 0;
  for (std::string_view rest = text; !rest.empty();) {
    if (!goes(take(rest).value_or(kReplacement))) kept = text.size() - rest.size();
  }
  return text.substr(0, kept);
}

}  // namespace lockstep::utf8

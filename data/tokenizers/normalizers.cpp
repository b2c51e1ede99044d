#include "data/tokenizers/normalizers.hpp"

#include <cstdlib>

#include "data/tokenizers/checks.hpp"

namespace lockstep {
namespace {

/// utf8proc sorts the marks on a letter in quadratic time.
void refuse_heaps_of_marks(std::string_view text) {
  constexpr int kMaxMarks = 256;
  for (int marks = 0; !text.empty();) {
    const auto code = static_cast<utf8proc_int32_t>(take_character(text));
    const utf8proc_category_t category = utf8proc_category(code);
    const bool is_mark = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC;
    marks = is_mark ? marks + 1 : 0;
    if (marks <= kMaxMarks) continue;
    fail<InputError>("the text has over {} combining marks on one letter. Remove them.", kMaxMarks);
  }
}

void append_in_form(AlignedText& result, const AlignedView& run, NormalForm form) {
  const std::string_view text = run.bytes;
  refuse_heaps_of_marks(text);
  const int options = UTF8PROC_STABLE | (form.composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (form.compatible ? UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &mapped, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  if (length < 0) fail<InputError>("cannot normalise the text: {}.", utf8proc_errmsg(length));
  result.append_for({reinterpret_cast<const char*>(mapped), static_cast<size_t>(length)}, run);
}

using CharacterRule = std::string (*)(char32_t code, std::string_view bytes);

Normalizer for_each_character(CharacterRule rule) {
  return [rule](const AlignedView& text) {
    AlignedText result;
    for (std::string_view rest = text.bytes; !rest.empty();) {
      const char* begin = rest.data();
      const char32_t code = take_character(rest);
      const std::string_view bytes(begin, rest.data());
      result.append_for(rule(code, bytes), text.narrowed(bytes));
    }
    return result;
  };
}

utf8proc_category_t category_of(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

}  // namespace

// Nothing combines with an ASCII character after it, so only the runs of other characters need
// work, each with the character before it.
Normalizer to_normal_form(NormalForm form) {
  return [form](const AlignedView& whole) {
    const auto is_ascii = [](char byte) { return static_cast<unsigned char>(byte) < 0x80; };
    const std::string_view text = whole.bytes;
    AlignedText result;
    for (const auto* at = text.begin(); at != text.end();) {
      const auto* run = std::find_if_not(at, text.end(), is_ascii);
      const auto* end = std::find_if(run, text.end(), is_ascii);
      if (run != at && run != end) --run;
      result.append(whole.narrowed({at, run}));
      if (run != end) append_in_form(result, whole.narrowed({run, end}), form);
      at = end;
    }
    return result;
  };
}

Normalizer to_lowercase() {
  return for_each_character([](char32_t code, std::string_view) {
    constexpr char32_t kDottedI = 0x130;  // the one letter that becomes two
    std::string lower = code == kDottedI ? "i\u0307" : "";
    if (lower.empty()) utf8::append(lower, utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
    return lower;
  });
}

Normalizer without_controls() {
  return for_each_character([](char32_t code, std::string_view bytes) -> std::string {
    if (code == '\t' || code == '\n' || code == '\r') return " ";
    const utf8proc_category_t category = category_of(code);
    const bool is_control = category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
                            category == UTF8PROC_CATEGORY_CO;
    if (is_control || code == 0xFFFD) return "";
    return utf8::is_white_space(code) ? " " : std::string(bytes);
  });
}

Normalizer spacing_chinese_characters() {
  return for_each_character([](char32_t code, std::string_view bytes) {
    constexpr std::pair<char32_t, char32_t> kBlocks[] = {
        {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
    const auto holds = [code](const auto& block) {
      return block.first <= code && code <= block.second;
    };
    return std::ranges::any_of(kBlocks, holds) ? " " + std::string(bytes) + " "
                                               : std::string(bytes);
  });
}

Normalizer without_accents() {
  return for_each_character([](char32_t code, std::string_view bytes) {
    return std::string(category_of(code) == UTF8PROC_CATEGORY_MN ? "" : bytes);
  });
}

Normalizer prepending(std::string start) {
  return [start = std::move(start)](const AlignedView& text) {
    AlignedText result;
    if (!text.bytes.empty()) result.append_for(start, text.slice(0, 1));
    result.append(text);
    return result;
  };
}

Normalizer replacing(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern),
          replacement = std::move(replacement)](const AlignedView& text) {
    const Pattern::Searcher searcher(pattern);
    AlignedText result;
    size_t done = 0;
    while (const auto match = text.bytes.empty() ? std::nullopt : searcher.find(text.bytes, done)) {
      const size_t begin = match->data() - text.bytes.data();
      result.append(text.slice(done, begin));
      result.append_for(replacement, text.narrowed(*match));
      done = begin + match->size();
    }
    result.append(text.slice(done));
    return result;
  };
}

Normalizer stripping(bool at_start, bool at_end) {
  return [=](const AlignedView& text) {
    std::string_view kept =
        at_start ? utf8::without_leading(text.bytes, utf8::is_white_space) : text.bytes;
    if (at_end) kept = utf8::without_trailing(kept, utf8::is_white_space);
    AlignedText result;
    result.append(text.narrowed(kept));
    return result;
  };
}

}  // namespace lockstep

#include "data/tokenizers/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cctype>

#include "data/tokenizers/checks.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string message_of(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

[[noreturn]] void refuse(const std::string& source, std::string_view problem) {
  fail<UnsupportedTokenizer>("the splitting pattern {} is not supported, because of {}.", source,
                             problem);
}

/// Moves the escape at the start of `rest` to `result`, in PCRE2's spelling.
void translate_escape(const std::string& source, std::string_view& rest, std::string& result) {
  const char letter = rest[1];
  size_t length = 2;
  if (letter == 's' || letter == 'S') {
    result += letter == 's' ? "\\p{White_Space}" : "\\P{White_Space}";  // its \s has U+180E too
  } else if ((letter == 'p' || letter == 'P') && rest.find('}') != std::string_view::npos) {
    length = rest.find('}') + 1;
    std::string property(rest.substr(0, length));
    // Categories have one or two letters. To PCRE2, a bare script includes its extensions.
    if (length > std::string_view("\\p{Lu}").size()) property.insert(3, "sc:");
    result += property;
  } else if (std::isalnum(static_cast<unsigned char>(letter)) == 0 ||
             std::string_view("rntfd").find(letter) != std::string_view::npos ||
             rest.starts_with("\\x{")) {
    result += rest.substr(0, length);
  } else {
    refuse(source, rest.substr(0, length));
  }
  rest.remove_prefix(length);
}

std::string translated(const std::string& source) {
  std::string result;
  bool in_class = false;
  for (std::string_view rest = source; !rest.empty();) {
    if (rest.size() > 1 && rest[0] == '\\') {
      translate_escape(source, rest, result);
      continue;
    }
    if (in_class && (rest[0] == '[' || rest.starts_with("&&"))) refuse(source, "nested classes");
    for (const std::string_view ambiguous : {"}+", "{,", "(?m"}) {
      if (!in_class && rest.starts_with(ambiguous)) refuse(source, ambiguous);
    }
    in_class = rest[0] == '[' || (in_class && rest[0] != ']');
    result += rest[0];
    rest.remove_prefix(1);
  }
  return result;
}

}  // namespace

struct Pattern::Code {
  Owned<pcre2_code> compiled;
};

Pattern::Pattern(const std::string& source) {
  const std::string pattern = translated(source);
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> compiled(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr),
      pcre2_code_free);
  if (!compiled) refuse(source, "an error: " + message_of(error));
  uint32_t matches_empty = 0;
  pcre2_pattern_info(compiled.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) refuse(source, "its empty matches");
  pcre2_jit_compile(compiled.get(), PCRE2_JIT_COMPLETE);  // without it, the same but slower
  code_ = std::make_shared<Code>(Code{std::move(compiled)});
}

Pattern Pattern::literal(std::string_view text) {
  std::string source;
  for (const char byte : text) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) source += '\\';
    source += byte;
  }
  return Pattern(source);
}

struct Pattern::Searcher::State {
  std::shared_ptr<const Code> code;
  Owned<pcre2_match_data> match{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> limits{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

Pattern::Searcher::Searcher(const Pattern& pattern) : state_(std::make_shared<State>()) {
  if (!state_->match || !state_->limits) throw std::bad_alloc();
  state_->code = pattern.code_;
  // A long run of white space takes a step for each character.
  pcre2_set_match_limit(state_->limits.get(), 1'000'000'000);
}

std::optional<std::string_view> Pattern::Searcher::find(std::string_view text, size_t from) const {
  const int result =
      pcre2_match(state_->code->compiled.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                  text.size(), from, PCRE2_NO_UTF_CHECK, state_->match.get(), state_->limits.get());
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    fail<InputError>("the tokenizer's pattern cannot split this text: {}. Break it into lines.",
                     message_of(result));
  }
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(state_->match.get());
  return text.substr(bounds[0], bounds[1] - bounds[0]);
}

}  // namespace lockstep

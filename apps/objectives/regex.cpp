#include "apps/objectives/regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "apps/config/words.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

std::string regex_error(int code) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(code, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

}  // namespace

Regex::Regex(const std::string& source) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   PCRE2_UTF | PCRE2_MATCH_INVALID_UTF, &error, &offset, nullptr);
  if (code == nullptr)
    fail<InputError>("it is no regular expression: {}, at byte {}.", regex_error(error), offset);
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
}

std::optional<std::string> Regex::find(const std::string& text) const {
  const auto* code = static_cast<const pcre2_code*>(code_.get());
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create_from_pattern(code, nullptr), pcre2_match_data_free);
  const int groups = pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0,
                                 match.get(), nullptr);
  if (groups == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (groups < 0)
    fail("the pattern failed on {}: {}. Use a simpler one", quote(text), regex_error(groups));
  const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match.get());
  if (groups > 1 && span[2] != PCRE2_UNSET) span += 2;
  return text.substr(span[0], span[1] - span[0]);
}

}  // namespace lockstep::apps

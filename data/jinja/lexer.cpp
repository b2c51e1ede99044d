#include "data/jinja/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "data/jinja/limits.hpp"
#include "data/jinja/text.hpp"
#include "data/text/utf8.hpp"

namespace lockstep::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_part(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// With \n for each line's end, and without the last one.
std::string with_plain_lines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line)
      : source_(with_plain_lines(source)), rest_(source_), line_(line) {}

  std::vector<Lexeme> run() && {
    while (!rest_.empty()) {
      read_text(next_opening());
      if (rest_.empty()) break;
      const char type = rest_[1];
      skip_opening();
      if (type == '#') {
        skip_comment();
      } else {
        read_tag(type == '%');
      }
    }
    add(end, "");
    return std::move(lexemes_);
  }

 private:
  using enum Lexeme::Kind;

  void add(Lexeme::Kind kind, std::string_view bytes) {
    lexemes_.push_back({kind, std::string(bytes), line_});
  }
  void skip(size_t count) {
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, count), '\n'));
    rest_.remove_prefix(count);
  }
  bool take(std::string_view start) {
    const bool is_there = rest_.starts_with(start);
    if (is_there) skip(start.size());
    return is_there;
  }
  void skip_spaces() { skip(rest_.size() - utf8::without_leading(rest_, is_space).size()); }
  void skip_opening() {
    skip(2);
    if (!take("-")) take("+");
  }

  size_t next_opening() const {
    for (size_t at = rest_.find('{'); at < rest_.size() - 1; at = rest_.find('{', at + 1)) {
      if (rest_[at + 1] == '{' || rest_[at + 1] == '%' || rest_[at + 1] == '#') return at;
    }
    return rest_.size();
  }

  /// The text up to an opening, less the space that the opening removes.
  void read_text(size_t length) {
    std::string_view kept = rest_.substr(0, length);
    const std::string_view opening = rest_.substr(length, 3);
    if (opening.size() == 3 && opening[2] == '-') {
      kept = utf8::without_trailing(kept, is_space);
    } else if (!opening.empty() && opening[1] != '{' && !opening.ends_with('+')) {
      const size_t line_start = kept.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || rest_.size() == source_.size() ||
                               source_[source_.size() - rest_.size() - 1] == '\n';
      if (starts_line && utf8::without_leading(kept.substr(line_start), is_space).empty())
        kept = kept.substr(0, line_start);
    }
    if (!kept.empty()) add(text, kept);
    skip(length);
  }

  bool has_opened_raw() const {
    const size_t count = lexemes_.size();
    return count >= 2 && lexemes_[count - 2].kind == open_tag && lexemes_.back().kind == name &&
           lexemes_.back().text == "raw";
  }

  /// `closing` is }}, %} or #}.
  bool take_closing(const std::string& closing) {
    if (take("-" + closing)) {
      skip_spaces();
      return true;
    }
    if (closing != "}}" && take("+" + closing)) return true;
    if (!take(closing)) return false;
    if (closing == "#}" || (closing == "%}" && !has_opened_raw())) take("\n");
    return true;
  }

  void skip_comment() {
    const size_t at = rest_.find("#}");
    if (at == std::string_view::npos) fail<Fault>("a comment has no end");
    skip(at > 0 && (rest_[at - 1] == '-' || rest_[at - 1] == '+') ? at - 1 : at);
    take_closing("#}");
  }

  void read_tag(bool is_statement) {
    const size_t first = lexemes_.size();
    add(is_statement ? open_tag : open_output, "");
    int braces = 0;
    for (skip_spaces(); braces > 0 || !take_closing(is_statement ? "%}" : "}}"); skip_spaces()) {
      if (rest_.empty()) {
        line_ = lexemes_[first].line;
        fail<Fault>("a tag has no end");
      }
      braces += int{rest_[0] == '{'} - int{rest_[0] == '}'};
      read_word();
    }
    if (has_opened_raw()) {
      lexemes_.resize(first);
      return read_raw();
    }
    add(close, "");
  }

  void read_raw() {
    for (size_t at = rest_.find("{%"); at != std::string_view::npos;
         at = rest_.find("{%", at + 1)) {
      const size_t word = rest_.find_first_not_of("+- \t\n", at + 2);
      if (word == std::string_view::npos || !rest_.substr(word).starts_with("endraw")) continue;
      read_text(at);
      skip(word - at);
      take("endraw");
      skip_spaces();
      if (take_closing("%}")) return;
      break;
    }
    fail<Fault>("raw has no endraw");
  }

  void read_word() {
    if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
    size_t length = std::ranges::find_if_not(rest_, is_name_part) - rest_.begin();
    Lexeme::Kind kind = name;
    if (is_digit(rest_[0])) {
      kind = number;
      length = number_length();
    } else if (length == 0) {
      kind = sign;
      const std::string_view two = rest_.substr(0, 2);
      length =
          two == "//" || two == "**" || two == "==" || two == "!=" || two == "<=" || two == ">="
              ? 2
              : 1;
      if (length == 1 &&
          std::string_view("+-*/%~()[]{}<>=.:|,").find(rest_[0]) == std::string_view::npos) {
        fail<Fault>("{:?} has no meaning in a tag", rest_.substr(0, 1));
      }
    }
    add(kind, rest_.substr(0, length));
    skip(length);
  }

  size_t number_length() const {
    const auto after_digits = [&](size_t from) {
      return std::min(rest_.find_first_not_of("0123456789", from), rest_.size());
    };
    const auto has_digit = [&](size_t at) { return at < rest_.size() && is_digit(rest_[at]); };
    size_t length = after_digits(0);
    if (lexemes_.back().kind == sign && lexemes_.back().text == ".")
      return length;  // as in pairs.0.1
    if (has_digit(length + 1) && rest_[length] == '.') length = after_digits(length + 1);
    if (length + 1 < rest_.size() && (rest_[length] == 'e' || rest_[length] == 'E')) {
      const size_t exponent =
          length + (rest_[length + 1] == '-' || rest_[length + 1] == '+' ? 2 : 1);
      if (has_digit(exponent)) length = after_digits(exponent);
    }
    return length;
  }

  void read_string() {
    const char quote = rest_[0];
    std::string bytes;
    size_t at = 1;
    while (at < rest_.size() && rest_[at] != quote) {
      if (rest_[at] == '\\' && at + 1 < rest_.size()) {
        at += 1 + read_escape(rest_.substr(at + 1), bytes);
      } else {
        bytes += rest_[at++];
      }
    }
    if (at >= rest_.size()) fail<Fault>("a string has no end");
    add(string, bytes);
    skip(at + 1);
  }

  /// Returns how many of the bytes after the backslash belong to it.
  static size_t read_escape(std::string_view after, std::string& bytes) {
    if (after[0] == '\n') return 1;
    if (const size_t at = std::string_view("ntrabfv\\'\"").find(after[0]);
        at != std::string_view::npos) {
      bytes += "\n\t\r\a\b\f\v\\'\""[at];
      return 1;
    }
    const bool is_octal = after[0] >= '0' && after[0] <= '7';
    const size_t count = after[0] == 'x' ? 2 : after[0] == 'u' ? 4 : after[0] == 'U' ? 8 : 0;
    if (!is_octal && count == 0) {
      bytes += '\\';
      return 0;
    }
    const std::string_view digits = is_octal ? after.substr(0, 3) : after.substr(1, count);
    uint32_t code = 0;
    const char* stop = std::from_chars(digits.begin(), digits.end(), code, is_octal ? 8 : 16).ptr;
    if ((!is_octal && static_cast<size_t>(stop - digits.begin()) != count) ||
        !utf8::is_character(code)) {
      fail<Fault>("a string has an escape that gives no character");
    }
    utf8::append(bytes, code);
    return stop - after.begin();
  }

  const std::string source_;
  std::string_view rest_;
  int& line_;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) { return Lexer(source, line).run(); }

}  // namespace lockstep::jinja

#include "apps/config/hjson.hpp"

#include <charconv>
#include <map>

#include "apps/config/numbers.hpp"
#include "apps/config/words.hpp"
#include "data/text/utf8.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

using Kind = YamlNode::Kind;

constexpr int kMaxDepth = 32;
constexpr size_t kLongestLiteral = 400;
constexpr std::string_view kPunctuation = "{}[],:";

std::string trimmed(std::string_view text) {
  return std::string(text.substr(0, text.find_last_not_of(" \t") + 1));
}

class Parser {
 public:
  Parser(std::string_view text, std::string source) : rest_(text), source_(std::move(source)) {}

  YamlNode document() {
    skip_space();
    if (rest_.empty()) refuse("the file is empty. It needs an object such as {\"key\": 1}.");
    if (at("[")) refuse("the file holds a list. It needs an object such as {\"key\": 1}.");
    YamlNode root = container(Kind::map, take("{") ? "}" : "", 1);
    skip_space();
    if (!rest_.empty()) refuse("text follows the closing brace. Remove it, or match the braces.");
    return root;
  }

 private:
  bool at(std::string_view word) const { return rest_.starts_with(word); }

  std::string_view advance(size_t count) {
    const std::string_view passed = rest_.substr(0, count);
    for (const char byte : passed) line_ += byte == '\n' ? 1 : 0;
    rest_.remove_prefix(passed.size());
    return passed;
  }

  bool take(std::string_view word) { return at(word) && !advance(word.size()).empty(); }

  std::string_view take_until(std::string_view end, const char* what) {
    const size_t length = rest_.find(end);
    if (length == std::string::npos)
      refuse(fmt::format("{} never ends. Close it with {}.", what, end));
    return advance(length + end.size()).substr(0, length);
  }

  void skip_space() {
    while (true) {
      advance(rest_.find_first_not_of(" \t\n"));
      if (at("#") || at("//")) {
        advance(rest_.find('\n'));
      } else if (take("/*")) {
        take_until("*/", "the comment");
      } else {
        break;
      }
    }
    // Hjson would take these for the start of a bare word, and so lose the key without an error.
    if (at("\u00A0")) refuse("the line has a no-break space. Use plain spaces.");
    if (at("\u201C") || at("\u2018")) refuse("the line has curly quotes. Use plain ones.");
    if (at("```")) refuse("this is a Markdown code fence. Remove the line.");
  }

  /// The rest of an object or a list. An empty `closer` stands for the end of the text.
  YamlNode container(Kind kind, std::string_view closer, int depth) {
    if (depth > kMaxDepth) {
      refuse(fmt::format("values are nested more than {} deep. Flatten them.", kMaxDepth));
    }
    YamlNode node{kind, line_};
    std::map<std::string, int> lines;  // of the keys so far
    for (skip_space(); closer.empty() ? !rest_.empty() : !take(closer); skip_space()) {
      if (rest_.empty()) {
        refuse(
            fmt::format("the file ends before the {} that closes line {}. Add it, and write "
                        "text in quotes and true, false and null in lower case.",
                        closer, node.line));
      }
      if (kind == Kind::map) {
        const YamlNode name = key();
        const auto [first, is_new] = lines.emplace(name.text, name.line);
        if (!is_new) {
          refuse(fmt::format("duplicate key {}, first given on line {}. Keep one of the two.",
                             quote(name.text), first->second));
        }
        node.children.push_back(std::make_shared<YamlNode>(name));
      }
      node.children.push_back(std::make_shared<YamlNode>(value(depth)));
      skip_space();
      take(",");
    }
    return node;
  }

  YamlNode key() {
    YamlNode name{Kind::scalar, line_};
    const std::string_view start = rest_;
    const bool is_quoted = at("\"") || at("'");
    name.text = is_quoted ? quoted() : std::string(advance(rest_.find_first_of("{}[],: \t\n")));
    skip_space();
    if ((!is_quoted && name.text.empty()) || !take(":")) {
      line_ = name.line;
      refuse(
          fmt::format("a key and a colon must come here, not {}. Check the commas, quotes and "
                      "brackets here and on the lines above.",
                      quote(std::string(start.substr(0, start.find('\n'))))));
    }
    return name;
  }

  YamlNode value(int depth) {
    skip_space();
    if (take("{")) return container(Kind::map, "}", depth + 1);
    if (take("[")) return container(Kind::list, "]", depth + 1);
    if (rest_.empty() || kPunctuation.find(rest_[0]) != std::string::npos) {
      refuse("a value is missing. Check the commas and brackets here and on the lines above.");
    }
    const int line = line_;
    if (take("'''")) return {Kind::scalar, line, std::string(take_until("'''", "the text"))};
    if (at("\"") || at("'")) return {Kind::scalar, line, quoted()};
    return bare();
  }

  /// A number, true, false and null end at punctuation or a comment; other text with its line.
  YamlNode bare() {
    const size_t length = rest_.substr(0, kLongestLiteral).find_first_of(",]}#/\n");
    const std::string word = trimmed(rest_.substr(0, std::min(length, kLongestLiteral)));
    const std::string_view after = rest_.substr(std::min(length, rest_.size()));
    const bool ends = !after.starts_with('/') || after.starts_with("//") || after.starts_with("/*");
    if (ends && (word == "null" || word == "true" || word == "false" || parse_number(word))) {
      advance(word.size());
      return {word == "null" ? Kind::null : Kind::scalar, line_, word};
    }
    const std::string text = trimmed(advance(rest_.find('\n')));
    if (text.find("\":") != std::string::npos) {
      refuse(
          fmt::format("{} is no JSON value, and would swallow the keys after it. Write text in "
                      "quotes, and true, false and null in lower case.",
                      quote(word)));
    }
    return {Kind::scalar, line_, text};
  }

  std::string quoted() {
    const std::string_view mark = advance(1);
    std::string text;
    while (!take(mark)) {
      if (rest_.empty() || at("\n")) refuse("the text's closing quote is missing. Add it.");
      if (take("\\")) {
        utf8::append(text, escaped());
      } else {
        text += advance(1);
      }
    }
    return text;
  }

  uint32_t escaped() {
    constexpr std::string_view kLetters = "\"'\\/bfnrt";
    constexpr std::string_view kMeanings = "\"'\\/\b\f\n\r\t";
    if (take("u")) {
      const uint32_t code = hex_digits();
      if ((code & 0xFC00) != 0xD800 || !take("\\u")) return code;
      return 0x10000 + ((code & 0x3FF) << 10 | (hex_digits() & 0x3FF));
    }
    const size_t index = rest_.empty() ? std::string::npos : kLetters.find(rest_[0]);
    if (index == std::string::npos) refuse("the text has a lone backslash. Write \\\\ for one.");
    advance(1);
    return kMeanings[index];
  }

  uint32_t hex_digits() {
    const std::string_view digits = rest_.substr(0, 4);
    uint32_t code = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr -
            digits.data() !=
        4) {
      refuse("\\u needs four hexadecimal digits. Write \\\\ for a backslash.");
    }
    advance(4);
    return code;
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    fail<InputError>("{}:{}: {}", source_, line_, problem);
  }

  std::string_view rest_;
  std::string source_;
  int line_ = 1;
};

}  // namespace

YamlNode parse_hjson(const std::string& text, const std::string& source) {
  return Parser(text, source).document();
}

}  // namespace lockstep::apps

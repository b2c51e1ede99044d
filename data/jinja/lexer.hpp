#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::jinja {

struct Lexeme {
  enum class Kind : uint8_t { text, open_output, open_tag, close, name, string, number, sign, end };
  Kind kind;
  std::string text;  // of a string, without its quotes and escapes
  int line;
};

/// With Jinja's trim_blocks and lstrip_blocks, as transformers sets them. The last is an `end`.
/// `line` follows the work, for the message of a Fault.
std::vector<Lexeme> lex(std::string_view source, int& line);

}  // namespace lockstep::jinja

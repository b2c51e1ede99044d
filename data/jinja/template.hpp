// The part of Jinja that transformers offers to chat templates.
#pragma once

#include <chrono>

#include "data/jinja/syntax.hpp"

namespace lockstep::jinja {

class Template {
 public:
  /// Throws InputError. `name` starts the messages, and `remedy` ends them.
  Template(std::string_view source, std::string name, std::string remedy);

  /// `today` is the template's clock. While a loop or a macro holds a dict whose role or content
  /// has the origin of a message, the template's own words count as that message's too.
  Text render(const Variables& variables, std::chrono::year_month_day today) const;

  bool marks_generation() const { return generation_line_ > 0; }
  /// Throws InputError about the line of its first loop, or of its first `generation`.
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  [[noreturn]] void fail_at(int line, std::string_view problem) const;

  std::string name_;
  std::string remedy_;
  Body body_;
  int generation_line_ = 0;
};

}  // namespace lockstep::jinja

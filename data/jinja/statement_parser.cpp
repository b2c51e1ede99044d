#include "data/jinja/syntax.hpp"

#include <algorithm>
#include <utility>

#include "data/jinja/expression_parser.hpp"

namespace lockstep::jinja {
namespace {

class StatementParser {
 public:
  StatementParser(std::string_view source, int& line) : in_(lex(source, line), line), line_(line) {}

  Body run() && { return body_until({}); }

 private:
  using Kind = Statement::Kind;

  /// Stops at the name of one of the tags `ends`, or without any at the end of the template.
  Body body_until(std::initializer_list<std::string_view> ends) {
    const Nesting nesting(depth_, kMaxNesting / 2);
    const int first_line = line_;
    Body body;
    while (in_.peek().kind != Lexeme::Kind::end) {
      const Lexeme& opening = in_.advance();
      Statement statement{.line = opening.line};
      if (opening.kind == Lexeme::Kind::text) {
        statement.expressions.push_back(
            {.line = opening.line, .constant = text_value(opening.text)});
        body.push_back(std::move(statement));
        continue;
      }
      if (opening.kind == Lexeme::Kind::open_output) {
        statement.expressions.push_back(in_.expressions());
      } else if (std::ranges::any_of(ends, [&](std::string_view end) { return in_.sees(end); })) {
        return body;
      } else {
        read_tag(statement);
      }
      close_tag();
      body.push_back(std::move(statement));
    }
    line_ = first_line;
    if (ends.size() > 0) fail<Fault>("this tag has no {}", *ends.begin());
    return body;
  }

  void close_tag() {
    if (in_.peek().kind != Lexeme::Kind::close) in_.fail_expecting("the end of the tag");
    in_.advance();
  }

  /// Closes the present tag, and returns the name of the one that ends the body.
  std::string add_body(Statement& statement, std::initializer_list<std::string_view> ends) {
    close_tag();
    statement.bodies.push_back(body_until(ends));
    return in_.advance().text;
  }

  /// A body that is printed aside, which `break` cannot leave.
  void add_captured_body(Statement& statement, std::string_view end) {
    const int outer_loops = std::exchange(loops_, 0);
    add_body(statement, {end});
    loops_ = outer_loops;
  }

  void read_tag(Statement& statement) {
    const std::string tag = in_.expect_name();
    if (tag == "if") return read_branch(statement);
    if (tag == "for") return read_loop(statement);
    if (tag == "set") return read_assignment(statement);
    if (tag == "macro") return read_macro(statement);
    if (tag == "filter")
      return read_capture(statement, in_.filtered({.kind = Expression::Kind::captured}),
                          "endfilter");
    if (tag == "generation") {
      statement.kind = Kind::generation;
      return add_captured_body(statement, "endgeneration");
    }
    if (tag != "break" && tag != "continue")
      fail<Fault>("the tag {:?} is unknown or out of place", tag);
    if (loops_ == 0) fail<Fault>("{} stands outside a loop", tag);
    statement.kind = tag == "break" ? Kind::leave_loop : Kind::next_item;
  }

  void read_branch(Statement& statement) {
    statement.kind = Kind::branch;
    std::string next = "elif";
    while (next == "elif") {
      statement.expressions.push_back(in_.expressions());
      next = add_body(statement, {"endif", "elif", "else"});
    }
    if (next == "else") add_body(statement, {"endif"});
  }

  std::vector<std::string> read_targets() {
    const bool has_brackets = in_.take("(");
    std::vector<std::string> names{in_.expect_name()};
    while (in_.take(",")) names.push_back(in_.expect_name());
    if (has_brackets) in_.expect(")");
    return names;
  }

  void read_loop(Statement& statement) {
    statement.kind = Kind::loop;
    statement.names = read_targets();
    in_.expect("in");
    statement.expressions.push_back(in_.disjunction());
    if (in_.take("if")) statement.expressions.push_back(in_.expression());
    ++loops_;
    const std::string next = add_body(statement, {"endfor", "else"});
    --loops_;
    if (next == "else") add_body(statement, {"endfor"});
  }

  void read_assignment(Statement& statement) {
    statement.kind = Kind::assignment;
    statement.names = read_targets();
    if (statement.names.size() == 1 && in_.take(".")) statement.attribute = in_.expect_name();
    if (!in_.take("="))
      return read_capture(statement, {.kind = Expression::Kind::captured}, "endset");
    statement.expressions.push_back(in_.expressions());
  }

  void read_capture(Statement& statement, Expression value, std::string_view end) {
    while (in_.take("|")) value = in_.filtered(std::move(value));
    statement.expressions.push_back(std::move(value));
    add_captured_body(statement, end);
  }

  void read_macro(Statement& statement) {
    statement.kind = Kind::macro;
    statement.names.push_back(in_.expect_name());
    in_.expect("(");
    while (!in_.take(")")) {
      statement.names.push_back(in_.expect_name());
      statement.expressions.push_back(
          in_.take("=") ? in_.expression()
                        : Expression{.constant = Undefined{statement.names.back()}});
      if (!in_.sees(")")) in_.expect(",");
    }
    add_captured_body(statement, "endmacro");
  }

  ExpressionParser in_;
  int& line_;
  int depth_ = 0;
  int loops_ = 0;  // that the present tag is in
};

}  // namespace

Body parse(std::string_view source, int& line) { return StatementParser(source, line).run(); }

}  // namespace lockstep::jinja

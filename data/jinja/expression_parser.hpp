#pragma once

#include "data/jinja/lexer.hpp"
#include "data/jinja/syntax.hpp"

namespace lockstep::jinja {

/// Walks through lexemes, and reads expressions with Jinja's precedence.
class ExpressionParser {
 public:
  ExpressionParser(std::vector<Lexeme> lexemes, int& line)
      : lexemes_(std::move(lexemes)), line_(line) {}

  const Lexeme& peek(size_t ahead = 0) const {
    return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
  }
  const Lexeme& advance();
  /// Whether the next is this name or sign.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool take(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  [[noreturn]] void fail_expecting(std::string_view what) const;

  Expression expression();
  /// Several with commas between them make a tuple.
  Expression expressions();
  /// Without a trailing `if`.
  Expression disjunction();
  /// `subject` through the filter whose name comes next.
  Expression filtered(Expression subject);

 private:
  using Kind = Expression::Kind;
  template <class... Operands>
  Expression node(Kind kind, std::string name, Operands... operands) const;
  Expression constant(Value value) const { return {.line = line_, .constant = std::move(value)}; }

  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression binary(size_t level);
  Expression unary(bool takes_filters);
  Expression primary();
  Expression number();
  Expression collection(Kind kind, std::string_view closing);
  Expression with_postfixes(Expression subject);
  Expression subscript(Expression subject);
  Expression tested(Expression subject);
  /// After the opening parenthesis.
  Expression with_arguments(Expression call);

  std::vector<Lexeme> lexemes_;
  size_t next_ = 0;
  int& line_;
  int depth_ = 0;
};

}  // namespace lockstep::jinja

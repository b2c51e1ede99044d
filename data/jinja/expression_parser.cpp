#include "data/jinja/expression_parser.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

namespace lockstep::jinja {
namespace {

// Each level of brackets takes a dozen frames of the stack.
constexpr int kMaxBrackets = 100;

void add_operand(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxNesting)
    fail<Fault>("an expression nests more than {} deep", kMaxNesting);
  parent.operands.push_back(std::move(operand));
}

}  // namespace

const Lexeme& ExpressionParser::advance() {
  const Lexeme& lexeme = peek();
  line_ = lexeme.line;
  ++next_;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Lexeme& next = peek(ahead);
  return (next.kind == Lexeme::Kind::name || next.kind == Lexeme::Kind::sign) && next.text == word;
}

bool ExpressionParser::take(std::string_view word) {
  const bool is_there = sees(word);
  if (is_there) advance();
  return is_there;
}

void ExpressionParser::expect(std::string_view word) {
  if (!take(word)) fail_expecting(fmt::format("'{}'", word));
}

std::string ExpressionParser::expect_name() {
  if (peek().kind != Lexeme::Kind::name) fail_expecting("a name");
  return advance().text;
}

void ExpressionParser::fail_expecting(std::string_view what) const {
  line_ = peek().line;
  const std::string found = peek().kind == Lexeme::Kind::end ? "the end of the template"
                            : peek().kind == Lexeme::Kind::close
                                ? "the end of the tag"
                                : fmt::format("{:?}", peek().text.substr(0, 40));
  fail<Fault>("{} belongs before {}", what, found);
}

template <class... Operands>
Expression ExpressionParser::node(Kind kind, std::string name, Operands... operands) const {
  Expression parent{.kind = kind, .line = line_, .name = std::move(name)};
  (add_operand(parent, std::move(operands)), ...);
  return parent;
}

Expression ExpressionParser::expressions() {
  Expression first = expression();
  if (!sees(",")) return first;
  Expression tuple = node(Kind::tuple, "", std::move(first));
  while (take(",") && peek().kind != Lexeme::Kind::close && !sees(")"))
    add_operand(tuple, expression());
  return tuple;
}

Expression ExpressionParser::expression() {
  const Nesting nesting(depth_, kMaxBrackets);
  Expression value = disjunction();
  while (take("if")) {
    Expression condition = disjunction();
    Expression otherwise = take("else") ? expression() : constant({});
    value =
        node(Kind::conditional, "", std::move(condition), std::move(value), std::move(otherwise));
  }
  return value;
}

Expression ExpressionParser::disjunction() {
  Expression left = conjunction();
  while (take("or")) left = node(Kind::either, "", std::move(left), conjunction());
  return left;
}

Expression ExpressionParser::conjunction() {
  Expression left = negation();
  while (take("and")) left = node(Kind::both, "", std::move(left), negation());
  return left;
}

Expression ExpressionParser::negation() {
  if (!take("not")) return comparison();
  const Nesting nesting(depth_, kMaxBrackets);
  return node(Kind::negation, "", negation());
}

// a < b < c means a < b and b < c.
Expression ExpressionParser::comparison() {
  constexpr std::string_view kSigns[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
  const auto sees_sign = [&] {
    return (sees("not") && sees("in", 1)) ||
           std::ranges::any_of(kSigns, [&](auto sign) { return sees(sign); });
  };
  Expression left = binary(0);
  std::optional<Expression> all;
  while (sees_sign()) {
    const bool is_negated = take("not");
    const std::string sign = advance().text;
    Expression right = binary(0);
    if (sees_sign() && right.height > 4)
      fail<Fault>("a chain of comparisons has too long a link; use 'and'");
    Expression link =
        node(Kind::binary, sign, std::move(left), sees_sign() ? right : std::exchange(right, {}));
    if (is_negated) link = node(Kind::negation, "", std::move(link));
    all = all ? node(Kind::both, "", std::move(*all), std::move(link)) : std::move(link);
    left = std::move(right);
  }
  return all ? std::move(*all) : std::move(left);
}

Expression ExpressionParser::binary(size_t level) {
  static const std::vector<std::vector<std::string_view>> levels{
      {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
  if (level == levels.size()) return unary(true);
  Expression left = binary(level + 1);
  while (std::ranges::any_of(levels[level], [&](std::string_view sign) { return sees(sign); })) {
    const std::string sign = advance().text;
    left = node(Kind::binary, sign, std::move(left), binary(level + 1));
  }
  return left;
}

Expression ExpressionParser::unary(bool takes_filters) {
  Expression value;
  if (sees("-") || sees("+")) {
    const Nesting nesting(depth_, kMaxBrackets);
    const std::string sign = advance().text;
    value = node(Kind::binary, sign, constant(int64_t{0}), unary(false));
  } else {
    value = with_postfixes(primary());
  }
  while (takes_filters && (sees("|") || sees("is"))) {
    value = advance().text == "|" ? filtered(std::move(value)) : tested(std::move(value));
  }
  return value;
}

Expression ExpressionParser::primary() {
  if (peek().kind == Lexeme::Kind::number) return number();
  if (peek().kind == Lexeme::Kind::string) {
    Text text;
    while (peek().kind == Lexeme::Kind::string) text.append(advance().text);
    return constant(std::move(text));
  }
  if (take("[")) return collection(Kind::list, "]");
  if (take("{")) return collection(Kind::dict, "}");
  if (take("(")) {
    Expression inner = sees(")") ? node(Kind::tuple, "") : expressions();
    expect(")");
    return inner;
  }
  if (take("true") || take("True")) return constant(true);
  if (take("false") || take("False")) return constant(false);
  if (take("none") || take("None")) return constant(nullptr);
  if (peek().kind != Lexeme::Kind::name) fail_expecting("a value");
  return node(Kind::variable, advance().text);
}

Expression ExpressionParser::number() {
  const std::string_view digits = advance().text;
  const auto read = [&](auto value) {
    if (std::from_chars(digits.begin(), digits.end(), value).ec != std::errc())
      fail<Fault>("the number {:.40} is out of range", digits);
    return constant(value);
  };
  return digits.find_first_of(".eE") == std::string_view::npos ? read(int64_t{0}) : read(0.0);
}

Expression ExpressionParser::collection(Kind kind, std::string_view closing) {
  Expression all = node(kind, "");
  while (!take(closing)) {
    add_operand(all, expression());
    if (kind == Kind::dict) {
      expect(":");
      add_operand(all, expression());
    }
    if (!sees(closing)) expect(",");
  }
  return all;
}

Expression ExpressionParser::with_postfixes(Expression subject) {
  while (true) {
    if (take("[")) {
      subject = subscript(std::move(subject));
    } else if (take("(")) {
      subject = with_arguments(node(Kind::call, "", std::move(subject)));
    } else if (!take(".")) {
      return subject;
    } else if (peek().kind == Lexeme::Kind::number) {
      subject = node(Kind::item, "", std::move(subject), number());
    } else {
      subject = node(Kind::attribute, expect_name(), std::move(subject));
    }
  }
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [&] { return sees(":") || sees("]") ? constant(nullptr) : expression(); };
  if (sees("]")) fail_expecting("an index");
  Expression result = node(Kind::item, "", std::move(subject), bound());
  if (take(":")) {
    result.kind = Kind::slice;
    add_operand(result, bound());
    add_operand(result, take(":") ? bound() : constant(nullptr));
  }
  expect("]");
  return result;
}

Expression ExpressionParser::filtered(Expression subject) {
  Expression filter = node(Kind::filter, expect_name(), std::move(subject));
  return take("(") ? with_arguments(std::move(filter)) : std::move(filter);
}

Expression ExpressionParser::tested(Expression subject) {
  const bool is_negated = take("not");
  Expression test = node(Kind::test, expect_name(), std::move(subject));
  const Lexeme::Kind next = peek().kind;
  const bool is_value = next == Lexeme::Kind::name || next == Lexeme::Kind::string ||
                        next == Lexeme::Kind::number || sees("[") || sees("{");
  if (take("(")) {
    test = with_arguments(std::move(test));
  } else if (is_value && !sees("else") && !sees("or") && !sees("and") && !sees("if")) {
    add_operand(test, with_postfixes(primary()));
  }
  return is_negated ? node(Kind::negation, "", std::move(test)) : std::move(test);
}

Expression ExpressionParser::with_arguments(Expression call) {
  while (!take(")")) {
    if (sees("*") || sees("**")) {
      call.keywords.push_back(advance().text);
    } else if (sees("=", 1) || !call.keywords.empty()) {
      call.keywords.push_back(expect_name());
      expect("=");
    }
    add_operand(call, expression());
    if (!sees(")")) expect(",");
  }
  return call;
}

}  // namespace lockstep::jinja

#include "data/jinja/evaluator.hpp"

#include "data/jinja/filters.hpp"
#include "data/jinja/operators.hpp"

namespace lockstep::jinja {
namespace {

void add_named(Arguments& arguments, const std::string& keyword, const Value& value) {
  if (keyword[0] != '*') {
    arguments.named.emplace_back(keyword, value);
    return;
  }
  for (const Value& item : value.items()) {
    arguments.budget.spend(1 + item.cost() + (keyword == "*" ? 0 : value.cost()));
    if (keyword == "*") arguments.positional.push_back(item);
    if (keyword == "**") arguments.named.emplace_back(item.text().bytes(), item_of(value, item));
  }
}

}  // namespace

Value Evaluator::value_of(const Expression& expression) {
  const Nesting nesting(depth, kMaxDepth);
  budget.spend(1);
  return compute(expression);
}

Value Evaluator::compute(const Expression& expression) {
  using enum Expression::Kind;
  const std::vector<Expression>& operands = expression.operands;
  switch (expression.kind) {
    case constant:
      return expression.constant;
    case variable:
      return look_up(expression.name);
    case Expression::Kind::captured:
      return this->captured;
    case dict:
      return dict_of(expression);
    case conditional:
      return value_of(operands[value_of(operands[0]).is_true() ? 1 : 2]);
    case both:
    case either: {
      Value first = value_of(operands[0]);
      return first.is_true() == (expression.kind == either) ? first : value_of(operands[1]);
    }
    default:
      return combine(expression, values_of(operands));
  }
}

Value Evaluator::look_up(const std::string& name) {
  budget.spend(std::ssize(name) / 64);
  for (const Scope* each = scope.get(); each != nullptr; each = each->outer.get()) {
    if (const auto found = each->variables.find(name); found != each->variables.end())
      return found->second;
  }
  return Undefined{name.substr(0, 64)};
}

Items Evaluator::values_of(const std::vector<Expression>& expressions) {
  Items values;
  values.reserve(expressions.size());
  for (const Expression& each : expressions) values.push_back(value_of(each));
  return values;
}

Value Evaluator::dict_of(const Expression& expression) {
  const Items values = values_of(expression.operands);
  Entries entries;
  for (size_t i = 0; i < values.size(); i += 2) {
    budget.spend(std::ssize(entries) * (1 + static_cast<int64_t>(values[i].weight() / 64)) / 4);
    set_entry(entries, values[i], values[i + 1]);
  }
  return entries;
}

Value Evaluator::combine(const Expression& expression, Items operands) {
  using enum Expression::Kind;
  line = expression.line;
  const Expression::Kind kind = expression.kind;
  if (kind == list || kind == tuple)
    return {std::move(operands), kind == list ? ListKind::list : ListKind::tuple};
  const Value& subject = operands[0];
  if (kind == negation) return !subject.is_true();
  if (kind == binary) return operate(expression.name, subject, operands[1], budget);
  if (kind == attribute || kind == item || kind == slice) {
    if (kind == slice || subject.if_list() == nullptr) budget.spend(subject.cost());
    if (kind == attribute) return attribute_of(subject, expression.name);
    return kind == item ? item_of(subject, operands[1])
                        : slice_of(subject, operands[1], operands[2], operands[3]);
  }
  const auto first_named = operands.end() - std::ssize(expression.keywords);
  Arguments arguments{{operands.begin() + 1, first_named}, {}, budget};
  for (int64_t i = 0; i < std::ssize(expression.keywords); ++i)
    add_named(arguments, expression.keywords[i], first_named[i]);
  for (size_t i = 1; i < operands.size(); ++i) {
    if (operands[i].if_text() != nullptr) budget.spend(operands[i].cost());
  }
  if (kind == filter) return apply_filter(expression.name, subject, arguments);
  if (kind == test) return passes_test(expression.name, subject, arguments);
  if (subject.if_object() == nullptr || !subject.if_object()->call) subject.reject("a function");
  Value result = subject.if_object()->call(arguments);
  budget.spend(result.cost());
  return result;
}

}  // namespace lockstep::jinja

// What may follow `is`.
#include "data/jinja/filters.hpp"

#include "data/jinja/operators.hpp"

namespace lockstep::jinja {

bool passes_test(const std::string& name, const Value& subject, const Arguments& arguments) {
  using Self = const Value&;
  static const auto has_items = [](Self x) {
    return !x.is_defined() || x.if_text() != nullptr || x.if_list() != nullptr ||
           x.if_dict() != nullptr;
  };
  static const std::map<std::string_view, bool (*)(Self)> properties{
      {"defined", [](Self x) { return x.is_defined(); }},
      {"undefined", [](Self x) { return !x.is_defined(); }},
      {"none", [](Self x) { return x.is_none(); }},
      {"boolean", [](Self x) { return x.is_bool(); }},
      {"true", [](Self x) { return x.is_bool() && x.is_true(); }},
      {"false", [](Self x) { return x.is_bool() && !x.is_true(); }},
      {"integer", [](Self x) { return x.is_integer() && !x.is_bool(); }},
      {"float", [](Self x) { return x.is_number() && !x.is_integer(); }},
      {"number", [](Self x) { return x.is_number(); }},
      {"odd", [](Self x) { return x.integer() % 2 != 0; }},
      {"even", [](Self x) { return x.integer() % 2 == 0; }},
      {"string", [](Self x) { return x.if_text() != nullptr; }},
      {"mapping", [](Self x) { return x.if_dict() != nullptr; }},
      {"callable", [](Self x) { return x.if_object() != nullptr || !x.is_defined(); }},
      {"iterable", has_items},
      {"sequence", [](Self x) {
         return x.if_list() != nullptr ? x.if_list()->kind != ListKind::generator : has_items(x);
       }}};
  static const std::map<std::string_view, std::string_view> relations{
      {"==", "=="},         {"eq", "=="}, {"equalto", "=="}, {"!=", "!="},
      {"ne", "!="},         {"<", "<"},   {"lt", "<"},       {"lessthan", "<"},
      {"<=", "<="},         {"le", "<="}, {">", ">"},        {"gt", ">"},
      {"greaterthan", ">"}, {">=", ">="}, {"ge", ">="},      {"in", "in"}};
  if (const auto found = properties.find(name); found != properties.end())
    return found->second(subject);
  const Value other = arguments.get(0);
  if (relations.contains(name))
    return operate(relations.at(name), subject, other, arguments.budget).is_true();
  if (name == "divisibleby") return !operate("%", subject, other, arguments.budget).is_true();
  if (name != "sameas") fail<Fault>("there is no test {:?}", name);
  return subject.is_bool() == other.is_bool() &&
         operate("==", subject, other, arguments.budget).is_true();
}

}  // namespace lockstep::jinja

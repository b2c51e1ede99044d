#include "data/jinja/filters.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "data/jinja/methods.hpp"
#include "data/jinja/operators.hpp"
#include "data/jinja/printing.hpp"
#include "data/text/utf8.hpp"

namespace lockstep::jinja {
namespace {

using Subject = const Value&;
using Parameters = const Arguments&;

Arguments from_position(Parameters given, size_t first) {
  const auto skipped = static_cast<int64_t>(std::min(first, given.positional.size()));
  return {{given.positional.begin() + skipped, given.positional.end()}, given.named, given.budget};
}

Value text_method(Subject subject, const char* name, Items arguments, Budget& budget) {
  return call_method(printed(subject), name, {std::move(arguments), {}, budget});
}

/// `path` is an index, or names with dots between them. None gives the item itself.
Value follow_path(Value item, const Value& path, Budget& budget) {
  if (path.if_text() == nullptr) return path.is_none() ? item : item_of(item, path);
  for (const Value& step : text_method(path, "split", {text_value(".")}, budget).items()) {
    const std::string& name = step.text().bytes();
    int64_t index = 0;
    const bool is_index =
        !name.empty() && std::from_chars(name.data(), name.data() + name.size(), index).ptr ==
                             name.data() + name.size();
    budget.spend(1 + item.cost());
    item = item_of(item, is_index ? Value(index) : step);
  }
  return item;
}

/// The items, or none of a subject that is false.
Items items_if_any(Subject subject, Budget& budget) {
  Items items = subject.is_true() ? subject.items() : Items();
  budget.spend(std::ssize(items));
  return items;
}

Value selected(Subject subject, Parameters given, bool by_attribute, bool wanted) {
  const size_t test_at = by_attribute ? 1 : 0;
  const Value test = given.get(test_at);
  const Arguments rest = from_position(given, test_at + 1);
  Items kept;
  for (const Value& item : items_if_any(subject, given.budget)) {
    const Value tested = by_attribute ? follow_path(item, given.get(0), given.budget) : item;
    const bool passes =
        test.is_defined() ? passes_test(test.text().bytes(), tested, rest) : tested.is_true();
    if (passes == wanted) kept.push_back(item);
  }
  return {std::move(kept), ListKind::generator};
}

Value mapped(Subject subject, Parameters given) {
  Items items = items_if_any(subject, given.budget);
  for (Value& item : items) {
    if (given.positional.empty()) {
      item = follow_path(item, given.get(0, "attribute"), given.budget);
      if (!item.is_defined()) item = given.get(0, "default", item);
    } else {
      item = apply_filter(given.get(0).text().bytes(), item, from_position(given, 1));
    }
  }
  return {std::move(items), ListKind::generator};
}

Value sort_key(const Value& item, const Value& path, bool minds_case, Budget& budget) {
  Value key = follow_path(item, path, budget);
  budget.spend(1 + static_cast<int64_t>(key.weight() / 16));
  return key.if_text() != nullptr && !minds_case ? text_method(key, "lower", {}, budget) : key;
}

Items sorted(Items items, const Value& path, bool minds_case, bool reverses, Budget& budget) {
  Entries keyed;
  for (const Value& item : items)
    keyed.emplace_back(sort_key(item, path, minds_case, budget), item);
  std::stable_sort(keyed.begin(), keyed.end(), [&](const auto& a, const auto& b) {
    budget.spend(1);
    return operate(reverses ? ">" : "<", a.first, b.first, budget).is_true();
  });
  for (size_t i = 0; i < items.size(); ++i) items[i] = keyed[i].second;
  return items;
}

Value sort_filter(Subject subject, Parameters given) {
  return sorted(subject.items(), given.get(2, "attribute", nullptr),
                given.get(1, "case_sensitive").is_true(), given.get(0, "reverse").is_true(),
                given.budget);
}

Value sorted_entries(Subject subject, Parameters given) {
  const int64_t by = given.get(1, "by") == text_value("value") ? 1 : 0;
  return sorted(call_method(subject, "items", given).items(), by,
                given.get(0, "case_sensitive").is_true(), given.get(2, "reverse").is_true(),
                given.budget);
}

Value extreme(Subject subject, Parameters given, bool is_largest) {
  const Items items = sorted(subject.items(), given.get(1, "attribute", nullptr),
                             given.get(0, "case_sensitive").is_true(), is_largest, given.budget);
  return items.empty() ? Value() : items.front();
}

Value unique_items(Subject subject, Parameters given) {
  std::set<std::string> seen;
  Items kept;
  for (const Value& item : subject.items()) {
    const Value key = sort_key(item, given.get(1, "attribute", nullptr),
                               given.get(0, "case_sensitive").is_true(), given.budget);
    if (seen.insert(printed(Items{key}).bytes()).second) kept.push_back(item);
  }
  return {std::move(kept), ListKind::generator};
}

Value join_filter(Subject subject, Parameters given) {
  const Text separator = printed(given.get(0, "d"));
  Text text;
  const Items items = subject.items();
  for (const Value& item : items) {
    if (&item != &items.front()) text.append(separator);
    text.append(printed(follow_path(item, given.get(1, "attribute", nullptr), given.budget)));
  }
  return text;
}

Value length_of(Subject subject, Parameters) {
  if (const List* list = subject.if_list()) return std::ssize(list->items);
  if (const Text* text = subject.if_text()) return std::ssize(text->character_starts()) - 1;
  return std::ssize(subject.items());
}

Value default_filter(Subject subject, Parameters given) {
  const bool is_lacking =
      given.get(1, "boolean").is_true() ? !subject.is_true() : !subject.is_defined();
  return is_lacking ? given.get(0, "default_value", Text()) : subject;
}

std::optional<double> number_in(Subject subject, Budget& budget) {
  if (!subject.is_defined()) subject.reject("a number");
  if (subject.if_text() == nullptr)
    return subject.is_number() ? std::optional(subject.number()) : std::nullopt;
  const std::string digits = text_method(subject, "strip", {}, budget).text().bytes();
  const char* end = digits.data() + digits.size();
  double number = 0;
  const auto result =
      std::from_chars(digits.data() + (digits.starts_with('+') ? 1 : 0), end, number);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

/// Unlike Python's method, it starts a word only after a space, a dash or a bracket.
Value title_filter(const Value& subject, const Arguments& /*arguments*/) {
  bool starts_word = true;
  return printed(subject).rewritten([&](char32_t character, std::string& bytes) {
    const auto code = static_cast<utf8proc_int32_t>(character);
    utf8::append(bytes, starts_word ? utf8proc_toupper(code) : utf8proc_tolower(code));
    starts_word = is_space(character) ||
                  std::u32string_view(U"-({[<").find(character) != std::u32string_view::npos;
  });
}

Value integer_filter(Subject subject, Parameters given) {
  if (given.get(1, "base", int64_t{10}) != int64_t{10})
    fail<Fault>("int takes no other base than 10 here");
  if (subject.is_integer()) return subject.integer();
  const std::optional<double> number = number_in(subject, given.budget);
  return number && std::abs(*number) < 0x1p63 ? static_cast<int64_t>(*number)
                                              : given.get(0, "default", int64_t{0});
}

Value float_filter(Subject subject, Parameters given) {
  const std::optional<double> number = number_in(subject, given.budget);
  return number ? *number : given.get(0, "default", 0.0);
}

/// A text as it is, or so many spaces.
Text indentation(const Value& width, Budget& budget) {
  return width.if_text() != nullptr ? width.text()
                                    : operate("*", text_value(" "), width, budget).text();
}

Value indented(Subject subject, Parameters given) {
  const Text margin = indentation(given.get(0, "width", int64_t{4}), given.budget);
  const Items lines = text_method(subject, "split", {text_value("\n")}, given.budget).items();
  Text text;
  for (const Value& line : lines) {
    const bool is_first = &line == &lines.front();
    if (!is_first) text.append("\n");
    if (is_first ? given.get(1, "first").is_true()
                 : line.is_true() || given.get(2, "blank").is_true())
      text.append(margin);
    text.append(line.text());
  }
  return text;
}

/// With the arguments of transformers' own tojson.
Value json_filter(Subject subject, Parameters given) {
  JsonStyle style{.is_ascii = given.get(0, "ensure_ascii").is_true(),
                  .sorts_keys = given.get(3, "sort_keys").is_true()};
  if (const Value indent = given.get(1, "indent", nullptr); !indent.is_none()) {
    style.indent = indentation(indent, given.budget).bytes();
    style.item_separator = ",";
  }
  if (const Value separators = given.get(2, "separators", nullptr); !separators.is_none()) {
    style.item_separator = item_of(separators, int64_t{0}).text().bytes();
    style.key_separator = item_of(separators, int64_t{1}).text().bytes();
  }
  given.budget.spend(static_cast<int64_t>(subject.weight() / 16));
  return as_json(subject, style);
}

Value reversed(Subject subject, Parameters) {
  return slice_of(subject.if_text() != nullptr ? subject : Value(subject.items()), nullptr, nullptr,
                  int64_t{-1});
}

Value sum_filter(Subject subject, Parameters given) {
  Value sum = given.get(1, "start", int64_t{0});
  for (const Value& item : subject.items()) {
    sum = operate("+", sum, follow_path(item, given.get(0, "attribute", nullptr), given.budget),
                  given.budget);
  }
  return sum;
}

const std::map<std::string_view, Value (*)(Subject, Parameters)>& filters() {
  static const std::map<std::string_view, Value (*)(Subject, Parameters)> all{
      {"select", [](Subject x, Parameters given) { return selected(x, given, false, true); }},
      {"reject", [](Subject x, Parameters given) { return selected(x, given, false, false); }},
      {"selectattr", [](Subject x, Parameters given) { return selected(x, given, true, true); }},
      {"rejectattr", [](Subject x, Parameters given) { return selected(x, given, true, false); }},
      {"min", [](Subject x, Parameters given) { return extreme(x, given, false); }},
      {"max", [](Subject x, Parameters given) { return extreme(x, given, true); }},
      {"first", [](Subject x, Parameters) { return item_of(x.items(), int64_t{0}); }},
      {"last", [](Subject x, Parameters) { return item_of(x.items(), int64_t{-1}); }},
      {"list", [](Subject x, Parameters) { return Value(x.items()); }},
      {"items",
       [](Subject x, Parameters given) {
         return x.is_defined() ? call_method(x, "items", given) : Value(Items());
       }},
      {"string", [](Subject x, Parameters) { return Value(printed(x)); }},
      {"safe", [](Subject x, Parameters) { return Value(printed(x)); }},
      {"abs",
       [](Subject x, Parameters given) {
         return x.number() < 0 ? operate("-", int64_t{0}, x, given.budget) : x;
       }},
      {"trim", [](Subject x, Parameters given) { return call_method(printed(x), "strip", given); }},
      {"upper",
       [](Subject x, Parameters given) { return call_method(printed(x), "upper", given); }},
      {"lower",
       [](Subject x, Parameters given) { return call_method(printed(x), "lower", given); }},
      {"title", title_filter},
      {"capitalize",
       [](Subject x, Parameters given) { return call_method(printed(x), "capitalize", given); }},
      {"replace",
       [](Subject x, Parameters given) {
         return text_method(x, "replace",
                            {printed(given.get(0, "old")), printed(given.get(1, "new")),
                             given.get(2, "count", int64_t{-1})},
                            given.budget);
       }},
      {"map", mapped},
      {"sort", sort_filter},
      {"dictsort", sorted_entries},
      {"unique", unique_items},
      {"join", join_filter},
      {"length", length_of},
      {"count", length_of},
      {"default", default_filter},
      {"d", default_filter},
      {"int", integer_filter},
      {"float", float_filter},
      {"indent", indented},
      {"tojson", json_filter},
      {"reverse", reversed},
      {"sum", sum_filter}};
  return all;
}

}  // namespace

Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments) {
  const auto found = filters().find(name);
  if (found == filters().end()) fail<Fault>("there is no filter {:?}", name);
  Value result = found->second(subject, arguments);
  const bool is_free = found->second == default_filter ||
                       (found->second == length_of && subject.if_list() != nullptr);
  arguments.budget.spend(1 + (is_free ? 0 : subject.cost() + result.cost()));
  return result;
}

}  // namespace lockstep::jinja

#include "data/jinja/operators.hpp"

#include <algorithm>
#include <cmath>

#include "data/jinja/methods.hpp"
#include "data/jinja/printing.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep::jinja {
namespace {

Value integer_arithmetic(std::string_view sign, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflows = false;
  if (sign == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (sign == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (sign == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (sign == "**") {
    result = 1;
    const int64_t times = a >= -1 && a <= 1 && b > 2 ? 2 - b % 2 : b;
    for (int64_t i = 0; i < times && !overflows; ++i)
      overflows = __builtin_mul_overflow(result, a, &result);
  } else if (a == INT64_MIN && b == -1) {
    overflows = true;
  } else {
    const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
    result = sign == "%" ? a % b + (rounds_down ? b : 0) : a / b - (rounds_down ? 1 : 0);
  }
  if (overflows) fail<Fault>("an integer needs over 64 bits");
  return result;
}

Value arithmetic(std::string_view sign, const Value& left, const Value& right) {
  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (sign == "/" || sign == "//" || sign == "%")) fail<Fault>("it divides by zero");
  if (sign == "/") return a / b;
  if (left.is_integer() && right.is_integer() && (sign != "**" || b >= 0)) {
    return integer_arithmetic(sign, left.integer(), right.integer());
  }
  if (sign == "+" || sign == "-") return sign == "+" ? a + b : a - b;
  if (sign == "*" || sign == "**") return sign == "*" ? a * b : portable::pow(a, b);
  return sign == "//" ? std::floor(a / b) : a - b * std::floor(a / b);
}

bool is_sequence(const Value& value) {
  return value.if_text() != nullptr || value.if_list() != nullptr;
}

Value joined(const Value& left, const Value& right) {
  if (left.if_text() != nullptr) {
    Text text = left.text();
    text.append(right.text());
    return text;
  }
  if (right.if_list() == nullptr) right.reject("a list");
  Items items = left.items();
  items.insert(items.end(), right.if_list()->items.begin(), right.if_list()->items.end());
  return {std::move(items), left.if_list()->kind};
}

Value repeated(const Value& sequence, int64_t times, Budget& budget) {
  if (!sequence.is_true()) return sequence;
  Text text;
  Items items;
  const List* list = sequence.if_list();
  for (int64_t i = 0; i < times; ++i) {
    budget.spend(1 + 2 * sequence.cost());
    if (list == nullptr) text.append(sequence.text());
    if (list != nullptr) items.insert(items.end(), list->items.begin(), list->items.end());
  }
  return list != nullptr ? Value(std::move(items), list->kind) : Value(std::move(text));
}

int64_t cost_of_comparing(const Value& a, const Value& b) {
  const bool is_flat = a.depth() == 0;
  return static_cast<int64_t>(std::min(a.weight(), b.weight()) / (is_flat ? 64 : 32));
}

bool contains(const Value& whole, const Value& part, Budget& budget) {
  if (const Text* text = whole.if_text())
    return text->find(part.text().bytes()) != std::string::npos;
  return std::ranges::any_of(whole.items(), [&](const Value& item) {
    budget.spend(cost_of_comparing(item, part));
    return item == part;
  });
}

std::optional<bool> compared(std::string_view sign, const Value& left, const Value& right) {
  if (sign == "==" || sign == "!=") return (left == right) == (sign == "==");
  if (sign == "<" || sign == "<=") return left < right || (sign == "<=" && left == right);
  if (sign == ">" || sign == ">=") return right < left || (sign == ">=" && left == right);
  return std::nullopt;
}

std::optional<Value> own_item(const Value& subject, const Value& key) {
  if (const Dict* dict = subject.if_dict()) {
    const Value* found = dict->find(key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  if (!key.is_integer() || !is_sequence(subject)) return std::nullopt;
  const List* list = subject.if_list();
  const std::vector<size_t> starts =
      list != nullptr ? std::vector<size_t>() : subject.text().character_starts();
  const int64_t count = list != nullptr ? std::ssize(list->items) : std::ssize(starts) - 1;
  const int64_t index = key.integer() + (key.integer() < 0 ? count : 0);
  if (index < 0 || index >= count) return std::nullopt;
  return list != nullptr ? list->items[index]
                         : Value(subject.text().slice(starts[index], starts[index + 1]));
}

/// The positions that Python's slice takes from `count` items.
std::vector<int64_t> sliced_positions(int64_t count, const Value& start, const Value& stop,
                                      const Value& step) {
  const int64_t stride = step.is_none() ? 1 : std::clamp(step.integer(), -count - 1, count + 1);
  if (stride == 0) fail<Fault>("a slice has the step 0");
  const int64_t lowest = stride < 0 ? -1 : 0;
  const int64_t highest = count + lowest;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.is_none()) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? count : 0), lowest, highest);
  };
  const int64_t end = bound(stop, stride < 0 ? lowest : highest);
  std::vector<int64_t> positions;
  for (int64_t at = bound(start, stride < 0 ? highest : lowest); stride < 0 ? at > end : at < end;
       at += stride) {
    positions.push_back(at);
  }
  return positions;
}

}  // namespace

Value operate(std::string_view sign, const Value& left, const Value& right, Budget& budget) {
  if (const std::optional<bool> result = compared(sign, left, right)) {
    budget.spend(cost_of_comparing(left, right));
    return *result;
  }
  budget.spend(left.cost() + right.cost());
  if (sign == "in") return contains(right, left, budget);
  if (sign == "~") {
    Text text = printed(left);
    text.append(printed(right));
    if (left.depth() + right.depth() > 0) budget.spend(std::ssize(text.bytes()) / 8);
    return text;
  }
  if (sign == "+" && is_sequence(left)) return joined(left, right);
  if (sign == "*" && is_sequence(left)) return repeated(left, right.integer(), budget);
  if (sign == "*" && is_sequence(right)) return repeated(right, left.integer(), budget);
  return arithmetic(sign, left, right);
}

Value attribute_of(const Value& subject, const std::string& name) {
  if (!subject.is_defined()) subject.reject("something with the attribute " + name);
  if (std::optional<Value> method = method_of(subject, name)) return *method;
  if (const Dict* dict = subject.if_dict(); dict != nullptr && dict->field(name) != nullptr)
    return *dict->field(name);
  if (const Variables* names = subject.if_namespace(); names != nullptr && names->contains(name))
    return names->at(name);
  const Object* object = subject.if_object();
  return object != nullptr && object->attribute ? object->attribute(name) : Undefined{name};
}

Value item_of(const Value& subject, const Value& key) {
  if (!subject.is_defined()) subject.reject("a list or a dict");
  if (std::optional<Value> item = own_item(subject, key)) return *item;
  return key.if_text() != nullptr ? attribute_of(subject, key.text().bytes()) : Undefined{};
}

Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  if (const List* list = subject.if_list()) {
    Items items;
    for (const int64_t at : sliced_positions(std::ssize(list->items), start, stop, step))
      items.push_back(list->items[at]);
    return {std::move(items), list->kind};
  }
  const std::vector<size_t> starts = subject.text().character_starts();
  Text text;
  for (const int64_t at : sliced_positions(std::ssize(starts) - 1, start, stop, step)) {
    text.append(subject.text(), starts[at], starts[at + 1]);
  }
  return text;
}

}  // namespace lockstep::jinja

#include "data/jinja/value.hpp"

#include <algorithm>

namespace lockstep::jinja {

void Extent::include(const Value& value) {
  weight += value.weight();
  depth = std::max(depth, value.depth() + 1);
  if (weight > kMaxValueBytes) fail<Fault>("it makes a list of over {} MiB", kMaxValueBytes >> 20);
  if (depth > kMaxNesting) fail<Fault>("it nests lists more than {} deep", kMaxNesting);
}

Value::Value(Text text) : held_(std::make_shared<const Text>(std::move(text))) {}
Value::Value(Object object) : held_(std::make_shared<const Object>(std::move(object))) {}

Value::Value(Items items, ListKind kind) {
  Extent extent;
  for (const Value& item : items) extent.include(item);
  held_ = std::make_shared<const List>(List{std::move(items), kind, extent});
}

Value::Value(Entries entries) {
  Extent extent;
  for (const auto& [key, value] : entries) {
    extent.include(key);
    extent.include(value);
  }
  held_ = std::make_shared<const Dict>(Dict{std::move(entries), extent});
}

Variables* Value::if_namespace() const {
  return std::holds_alternative<Variables*>(held_) ? std::get<Variables*>(held_) : nullptr;
}

const char* Value::type_name() const {
  constexpr const char* kNames[] = {"undefined",  "none",       "a boolean", "an integer",
                                    "a float",    "a string",   "a list",    "a dict",
                                    "a function", "a namespace"};
  return kNames[held_.index()];
}

void Value::reject(std::string_view wanted) const {
  const auto* undefined = std::get_if<Undefined>(&held_);
  if (undefined != nullptr && !undefined->name.empty())
    fail<Fault>("{:?} is undefined", undefined->name);
  fail<Fault>("it needs {} where it has {}", wanted, type_name());
}

int64_t Value::integer() const {
  if (!is_integer()) reject("an integer");
  return is_bool() ? int64_t{std::get<bool>(held_)} : std::get<int64_t>(held_);
}

double Value::number() const {
  if (!is_number()) reject("a number");
  return is_integer() ? static_cast<double>(integer()) : std::get<double>(held_);
}

const Text& Value::text() const {
  if (if_text() == nullptr) reject("a string");
  return *if_text();
}

Items Value::items() const {
  if (const List* list = if_list()) return list->items;
  Items all;
  if (const Dict* dict = if_dict()) {
    for (const auto& entry : dict->entries) all.push_back(entry.first);
  } else if (const Text* text = if_text()) {
    if (text->size() > kMaxValueBytes / sizeof(Value))
      fail<Fault>("it takes a text of {} bytes apart", text->size());
    const std::vector<size_t> starts = text->character_starts();
    for (size_t i = 1; i < starts.size(); ++i)
      all.emplace_back(text->slice(starts[i - 1], starts[i]));
  } else if (is_defined()) {
    reject("a list");
  }
  return all;
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (const Text* text = if_text()) return text->size() > 0;
  if (const List* list = if_list())
    return !list->items.empty() || list->kind == ListKind::generator;
  if (const Dict* dict = if_dict()) return !dict->entries.empty();
  return is_defined() && !is_none();
}

size_t Value::weight() const {
  constexpr size_t kOwn = 8;
  if (const Text* text = if_text()) return kOwn + text->size();
  if (const List* list = if_list()) return kOwn + list->extent.weight;
  return kOwn + (if_dict() != nullptr ? if_dict()->extent.weight : 0);
}

int Value::depth() const {
  if (const List* list = if_list()) return list->extent.depth;
  if (const Dict* dict = if_dict()) return dict->extent.depth;
  return if_object() != nullptr ? if_object()->extent.depth : 0;
}

int64_t Value::cost() const {
  if (const Text* text = if_text())
    return std::ssize(text->bytes()) / 64 + std::ssize(text->spans()) / 2;
  if (const List* list = if_list()) return std::ssize(list->items) / 2;
  return if_dict() != nullptr ? std::ssize(if_dict()->entries) / 2 : 0;
}

bool operator==(const Value& a, const Value& b) {
  if (a.is_integer() && b.is_integer()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.held_.index() != b.held_.index()) return false;
  if (const Text* text = a.if_text()) return text->bytes() == b.text().bytes();
  if (const List* list = a.if_list())
    return list->kind == b.if_list()->kind && list->items == b.if_list()->items;
  if (const Dict* dict = a.if_dict()) {
    const Dict& other = *b.if_dict();
    if (dict == &other) return true;
    if (dict->entries.size() != other.entries.size()) return false;
    for (size_t i = 0; i < other.entries.size(); ++i) {
      const auto& [key, value] = dict->entries[i];
      const Value* match =
          other.entries[i].first == key ? &other.entries[i].second : other.find(key);
      if (match == nullptr || *match != value) return false;
    }
    return true;
  }
  return a.if_object() == b.if_object() && a.if_namespace() == b.if_namespace();
}

bool operator<(const Value& a, const Value& b) {
  if (const Text* text = a.if_text()) return text->bytes() < b.text().bytes();
  if (a.if_list() != nullptr && b.if_list() != nullptr) {
    const Items& left = a.if_list()->items;
    const Items& right = b.if_list()->items;
    const auto [first, second] =
        std::mismatch(left.begin(), left.end(), right.begin(), right.end());
    return second != right.end() && (first == left.end() || *first < *second);
  }
  return a.is_integer() && b.is_integer() ? a.integer() < b.integer() : a.number() < b.number();
}

const Value* Dict::find(const Value& key) const {
  for (const auto& entry : entries) {
    if (entry.first == key) return &entry.second;
  }
  return nullptr;
}

const Value* Dict::field(std::string_view key) const {
  for (const auto& [name, value] : entries) {
    if (name.if_text() != nullptr && name.text().bytes() == key) return &value;
  }
  return nullptr;
}

Value Arguments::get(size_t position, std::string_view name, const Value& otherwise) const {
  if (position < positional.size()) return positional[position];
  for (const auto& [key, value] : named) {
    if (key == name) return value;
  }
  return otherwise;
}

void set_entry(Entries& entries, const Value& key, const Value& value) {
  for (auto& entry : entries) {
    if (entry.first != key) continue;
    entry.second = value;
    return;
  }
  entries.emplace_back(key, value);
}

}  // namespace lockstep::jinja

// The values of a template, which behave as Python's. Only a namespace can be changed.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <variant>

#include "data/jinja/limits.hpp"
#include "data/jinja/text.hpp"

namespace lockstep::jinja {

class Value;
struct List;
struct Dict;
struct Object;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;
using Variables = std::map<std::string, Value, std::less<>>;

struct Undefined {
  std::string name;  // for messages
};
enum class ListKind : uint8_t { list, tuple, generator };

class Value {
 public:
  Value() = default;
  Value(Undefined undefined) : held_(std::move(undefined)) {}
  Value(std::nullptr_t) : held_(nullptr) {}
  Value(bool flag) : held_(flag) {}
  Value(int64_t integer) : held_(integer) {}
  Value(double number) : held_(number) {}
  Value(Text text);
  Value(const char*) = delete;  // it would become a bool
  Value(Items items, ListKind kind = ListKind::list);
  /// The keys must differ.
  Value(Entries entries);
  Value(Object object);
  /// A namespace, which the rendering owns.
  Value(Variables* names) : held_(names) {}

  bool is_defined() const { return !std::holds_alternative<Undefined>(held_); }
  bool is_none() const { return std::holds_alternative<std::nullptr_t>(held_); }
  bool is_bool() const { return std::holds_alternative<bool>(held_); }
  bool is_integer() const { return is_bool() || std::holds_alternative<int64_t>(held_); }
  bool is_number() const { return is_integer() || std::holds_alternative<double>(held_); }
  // Null for a value of another type.
  const Text* if_text() const { return shared<Text>(); }
  const List* if_list() const { return shared<List>(); }
  const Dict* if_dict() const { return shared<Dict>(); }
  const Object* if_object() const { return shared<Object>(); }
  Variables* if_namespace() const;

  // These throw for a value of another type.
  int64_t integer() const;
  double number() const;
  const Text& text() const;
  /// What a loop goes through: a list's items, a dict's keys or a text's characters.
  Items items() const;
  [[noreturn]] void reject(std::string_view wanted) const;

  bool is_true() const;
  /// The bytes of all that it holds, roughly, and how deep that nests.
  size_t weight() const;
  int depth() const;
  /// The steps that a pass over it takes, without one over what its items hold.
  int64_t cost() const;

  friend bool operator==(const Value& a, const Value& b);
  friend bool operator<(const Value& a, const Value& b);

 private:
  template <class T>
  const T* shared() const {
    const auto* pointer = std::get_if<std::shared_ptr<const T>>(&held_);
    return pointer != nullptr ? pointer->get() : nullptr;
  }
  const char* type_name() const;

  std::variant<Undefined, std::nullptr_t, bool, int64_t, double, std::shared_ptr<const Text>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>,
               std::shared_ptr<const Object>, Variables*>
      held_;
};

struct Extent {
  size_t weight = 0;
  int depth = 1;
  /// Throws past the limits.
  void include(const Value& value);
};

struct List {
  Items items;
  ListKind kind;
  Extent extent;
};

struct Dict {
  Entries entries;  // in the order of their making
  Extent extent;

  /// Null if it is missing.
  const Value* find(const Value& key) const;
  const Value* field(std::string_view key) const;
};

struct Arguments {
  Items positional;
  std::vector<std::pair<std::string, Value>> named;
  Budget& budget;

  /// The argument at `position` or of this name, or else `otherwise`.
  Value get(size_t position, std::string_view name = {}, const Value& otherwise = {}) const;
};

/// A function, a macro, a method or a loop.
struct Object {
  std::function<Value(const Arguments&)> call;
  std::function<Value(const std::string&)> attribute;
  Extent extent;  // of the values that these hold
};

inline Value text_value(std::string_view bytes) { return Text(bytes); }
/// Replaces the key's value, or adds the key.
void set_entry(Entries& entries, const Value& key, const Value& value);

}  // namespace lockstep::jinja

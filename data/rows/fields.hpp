#pragma once

#include <set>

#include "data/jinja/value.hpp"
#include "data/rows/row_reader.hpp"

namespace lockstep {

/// The members of a row or a message, found by any of their names in any case. Null ones are
/// absent.
class Fields {
 public:
  /// The first is the usual one, which `columns` may replace.
  using Names = std::initializer_list<std::string_view>;

  Fields(const jinja::Value& object, const ColumnNames& columns);

  /// Undefined if it is absent.
  jinja::Value peek(Names names) const;
  /// The same, and it counts as read.
  jinja::Value take(Names names);
  /// Whether the object has the column that the user gave for this one.
  bool is_renamed(std::string_view usual) const;

  /// What has not been taken.
  jinja::Entries rest() const;

 private:
  struct Member {
    std::string plain_name;
    jinja::Value key;
    jinja::Value value;
    bool is_renamed = false;  // so it serves under no other name
    bool is_taken = false;
  };

  /// The size of `members_` for none.
  size_t find_exactly(std::string_view name) const;
  size_t find(Names names) const;

  const ColumnNames& columns_;
  std::vector<Member> members_;
};

/// False for null, and for an empty text, list or object.
bool holds_something(const jinja::Value& value);

/// True and false, as JSON, a number or a spreadsheet spells them.
std::optional<bool> truth_of(const jinja::Value& value);

/// Tables hold a list as its JSON. `name` is for errors.
jinja::Value as_list(const jinja::Value& value, const std::string& name);

}  // namespace lockstep

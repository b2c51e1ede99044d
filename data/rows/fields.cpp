#include "data/rows/fields.hpp"

#include "data/chat/conversation.hpp"
#include "data/text/names.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

Fields::Fields(const jinja::Value& object, const ColumnNames& columns) : columns_(columns) {
  for (const auto& [key, value] : object.if_dict()->entries) {
    if (!value.is_none()) members_.push_back({plain_name(key.text().bytes()), key, value});
  }
  for (const auto& [usual, own] : columns) {
    if (const size_t index = find_exactly(own); index < members_.size())
      members_[index].is_renamed = true;
  }
}

size_t Fields::find_exactly(std::string_view name) const {
  auto found = std::ranges::find_if(
      members_, [&](const Member& member) { return member.key.text().bytes() == name; });
  if (found == members_.end())
    found = std::ranges::find(members_, plain_name(name), &Member::plain_name);
  return found - members_.begin();
}

bool Fields::is_renamed(std::string_view usual) const {
  const auto own = columns_.find(std::string(usual));
  return own != columns_.end() && find_exactly(own->second) < members_.size();
}

size_t Fields::find(Names names) const {
  if (is_renamed(*names.begin())) return find_exactly(columns_.at(std::string(*names.begin())));
  for (const std::string_view name : names) {
    const size_t index = find_exactly(name);
    if (index < members_.size() && !members_[index].is_renamed) return index;
  }
  return members_.size();
}

jinja::Value Fields::peek(Names names) const {
  const size_t index = find(names);
  return index < members_.size() ? members_[index].value : jinja::Value();
}

jinja::Value Fields::take(Names names) {
  const size_t index = find(names);
  if (index == members_.size()) return {};
  members_[index].is_taken = true;
  return members_[index].value;
}

jinja::Entries Fields::rest() const {
  jinja::Entries entries;
  for (const Member& member : members_) {
    if (!member.is_taken) entries.emplace_back(member.key, member.value);
  }
  return entries;
}

bool holds_something(const jinja::Value& value) { return value.is_number() || value.is_true(); }

std::optional<bool> truth_of(const jinja::Value& value) {
  if (value.is_number() && (value.number() == 0 || value.number() == 1)) return value.number() == 1;
  const std::string word = value.if_text() != nullptr ? plain_name(value.text().bytes()) : "";
  if (is_among(word, {"true", "1", "1.0"})) return true;
  if (is_among(word, {"false", "0", "0.0"})) return false;
  return std::nullopt;
}

jinja::Value as_list(const jinja::Value& value, const std::string& name) {
  if (!holds_something(value)) return jinja::Items();
  const bool is_json =
      value.if_text() != nullptr && plain_name(value.text().bytes()).starts_with('[');
  if (is_json && value.text().bytes().starts_with("[{'")) {
    fail<InputError>("{} is a list as Python prints it. Write it with json.dumps.", name);
  }
  jinja::Value list = is_json ? parse_value(value.text().bytes(), name) : value;
  if (list.if_list() == nullptr) fail<InputError>("{} must be a list.", name);
  return list;
}

}  // namespace lockstep

// A chat as a template sees it. Each string knows the message that it belongs to.
#pragma once

#include <set>

#include "data/jinja/value.hpp"

namespace lockstep {

struct Conversation {
  jinja::Items messages;  // dicts, each with a role
  /// `tools`, `documents`, and a row's own arguments for the template.
  jinja::Variables variables;
  std::set<int32_t> untrained;  // the answers that are no targets

  const std::string& role(size_t message) const { return field(message, "role").text().bytes(); }
  /// Undefined if the message lacks it.
  const jinja::Value& field(size_t message, std::string_view name) const;
};

/// As parse_json(), but objects keep the order of their keys.
jinja::Value parse_value(std::string_view json, const std::string& source);

/// From an object with `messages`, and perhaps `tools`, `documents` and `chat_template_kwargs`.
Conversation conversation_of(const jinja::Value& row);
Conversation read_conversation(std::string_view json);
/// One message from the user.
Conversation question(const std::string& text);
/// From a JSON object of variables for a template.
jinja::Variables read_chat_arguments(std::string_view json, const std::string& source);

/// Calls `visit` for each string in `value`.
void for_each_text(const jinja::Value& value, const std::function<void(const jinja::Text&)>& visit);

}  // namespace lockstep

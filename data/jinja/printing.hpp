// Values as text, spelled as Python spells them.
#pragma once

#include "data/jinja/value.hpp"

namespace lockstep::jinja {

/// As str().
Text printed(const Value& value);

struct JsonStyle {
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool is_ascii = false;
  bool sorts_keys = false;
};
/// As json.dumps().
Text as_json(const Value& value, const JsonStyle& style = {});

}  // namespace lockstep::jinja

#pragma once

#include "apps/config/yaml.hpp"

namespace lockstep::apps {

/// One Hjson object, of which JSON is a subset, within a limit on nesting. `source` names the text
/// in errors. A duplicate key is one.
YamlNode parse_hjson(const std::string& text, const std::string& source);

}  // namespace lockstep::apps

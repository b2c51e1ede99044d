// YAML as a small tree that remembers lines.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace lockstep::apps {

struct YamlNode {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  int line = 0;  // from 1
  std::string text;
  /// A list's items, or a map's keys and values in turn, with duplicates kept.
  std::vector<std::shared_ptr<const YamlNode>> children;
};

/// One document, within limits on nesting and on what its aliases expand to. `source` names the
/// text in errors.
YamlNode parse_yaml(const std::string& text, const std::string& source);

/// `text` as a scalar that is also safe inside brackets.
std::string yaml_scalar(const std::string& text);

}  // namespace lockstep::apps

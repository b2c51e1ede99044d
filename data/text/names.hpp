#pragma once

#include <algorithm>
#include <string>

namespace lockstep {

/// In small letters and without the spaces around it, for names that people type.
inline std::string plain_name(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of(" \t"), name.size()));
  std::string plain(name.substr(0, name.find_last_not_of(" \t") + 1));
  for (char& letter : plain) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return plain;
}

inline bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace lockstep

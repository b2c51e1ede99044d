// The models that scripts/fixtures/families.py writes.
#pragma once

#include <algorithm>
#include <vector>

#include "tests/support/paths.hpp"

namespace lockstep::testing {

inline std::string family_fixture(const std::string& name) {
  return source_dir() / "tests/fixtures/families" / name;
}

inline std::vector<std::string> family_fixtures() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(family_fixture(""))) {
    if (entry.is_directory()) names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace lockstep::testing

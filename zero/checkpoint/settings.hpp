#pragma once

#include <map>
#include <string>

namespace lockstep::zero {

using Settings = std::map<std::string, std::string>;

/// A line such as "\n  steps: was 10, is 20" for each setting that differs.
std::string list_changes(const Settings& before, const Settings& now,
                         const std::string& prefix = "");

}  // namespace lockstep::zero

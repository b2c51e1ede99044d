// What the commands that take a config share.
#pragma once

#include "apps/command/command.hpp"

namespace lockstep::command {

/// CONFIG and OVERRIDES, and then `options`.
std::vector<Option> with_config_options(const std::vector<Option>& options);

struct GivenConfig {
  Config config;
  std::string name;  // for the run's folder
  std::string note;  // a line on what stands in for a file
};

/// Without a file it starts from that of `run`, if given, or else from the built-in config.
GivenConfig read_given_config(const Arguments& arguments, const std::string& run = "");

}  // namespace lockstep::command

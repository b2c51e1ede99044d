#pragma once

#include <cstdint>
#include <string>

namespace lockstep::hub {

struct Settings {
  std::string cache;
  std::string endpoint;
  std::string token;
  std::string ca_bundle;
  bool offline = false;
  int64_t stall_seconds = 30;
  /// Tries in a row that bring no new byte. The pause between them doubles.
  int attempts = 5;
  double first_pause_seconds = 0.5;

  /// From the variables that Hugging Face's own clients read.
  static Settings from_environment();
};

}  // namespace lockstep::hub

#pragma once

#include "lockstep/apps/config.hpp"
#include "lockstep/runtime/error.hpp"

namespace lockstep::apps {

/// Where a setting came from. With it, code that has only typed settings can still name the file,
/// the line and the key of a value that turns out not to fit.
class Blame {
 public:
  Blame() = default;
  Blame(const Config& config, const std::string& key) : start_(config.start_of_rejection(key)) {}

  /// As Config::reject.
  [[noreturn]] void reject(const std::string& problem) const { throw InputError(start_ + problem); }

  /// Returns `use()`, and blames the key for its InputError.
  template <class Use>
  auto during(const Use& use, const char* lead = "that cannot be used:\n") const {
    try {
      return use();
    } catch (const InputError& error) {
      reject(lead + std::string(error.what()));
    }
  }

 private:
  std::string start_;
};

}  // namespace lockstep::apps

#pragma once

#include <optional>

#include "lockstep/runtime/profiler.hpp"

namespace lockstep::apps {

/// Profiles a few steps of a run, once the first have warmed it up. Every rank makes the calls.
class StepProfile {
 public:
  StepProfile(int64_t first_step, int64_t last_step, std::string folder);

  void before(int64_t step);
  /// After the last step profiled, rank 0 writes trace.json and returns its table; otherwise empty.
  std::string after(int64_t step);

 private:
  int64_t first_;
  int64_t last_;
  std::string folder_;
  std::optional<Profiler> profiler_;
};

}  // namespace lockstep::apps

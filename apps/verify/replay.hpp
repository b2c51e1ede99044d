// Checks a run that was made earlier, perhaps elsewhere, by taking some of its steps again.
#pragma once

#include "apps/verify/trials.hpp"

namespace lockstep::apps {

struct ReplayOptions {
  /// The step whose checkpoint it starts from, or 0 for the run's start. By default the latest that
  /// has steps after it.
  std::optional<int64_t> from;
  int64_t steps = 0;  // at most
  int ranks = 1;
  std::vector<std::string> overrides;
};

struct Replay {
  bool is_identical = false;
  std::string report;
};

/// Only reads `folder`.
Replay replay_run(const std::string& folder, const ReplayOptions& options,
                  const TrainRunner& runner);

}  // namespace lockstep::apps

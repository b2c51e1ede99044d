#pragma once

#include <optional>

#include "lockstep/zero/engine.hpp"

namespace lockstep::apps {

/// What a run records and shows of one step.
struct StepRecord : StepResult {
  double seconds = 0;  // without validation and saving
  std::optional<double> validation_loss;
};

}  // namespace lockstep::apps

#pragma once

#include <optional>

#include "lockstep/zero/engine.hpp"

namespace lockstep::apps {

/// By parameter; empty unless the config asks for them.
struct GradientRecord {
  std::vector<std::pair<std::string, double>> norms;
  std::vector<std::pair<std::string, std::string>> hashes;
  double seconds = 0;  // that it took to find them
};

/// What a run records and shows of one step.
struct StepRecord : StepResult {
  double seconds = 0;  // without validation and saving
  std::optional<double> validation_loss;
  GradientRecord gradients;
  std::map<std::string, double> metrics;  // those of record_metric()
};

}  // namespace lockstep::apps

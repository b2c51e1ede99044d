#pragma once

#include <optional>

#include "apps/train/validation.hpp"

namespace lockstep::apps {

/// By parameter; empty unless the config asks for them.
struct GradientRecord {
  std::vector<std::pair<std::string, double>> norms;
  std::vector<std::pair<std::string, std::string>> hashes;
  double seconds = 0;  // that it took to find them
};

/// What a run records and shows of one step.
struct StepRecord : StepResult {
  double seconds = 0;           // without validation and saving
  double tokens = 0;            // by which speed is counted
  bool counts_targets = false;  // by the task's word, which a weight alone is not
  std::optional<int64_t> tokens_read;
  std::optional<double> epoch;                   // the passes over the data so far
  std::optional<Validation> initial_validation;  // before step 1
  std::optional<Validation> validation;
  BestStep best;
  GradientRecord gradients;
  std::map<std::string, double> metrics;  // those of record_metric()
};

}  // namespace lockstep::apps

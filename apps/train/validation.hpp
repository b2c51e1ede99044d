#pragma once

#include <cmath>

#include "lockstep/apps/trainer.hpp"
#include "lockstep/zero/engine.hpp"

namespace lockstep::apps {

/// The weighted means over a task's sets.
struct Validation {
  double loss = 0;
  std::map<std::string, double> metrics;               // those of record_metric()
  std::vector<std::pair<std::string, double>> losses;  // by set, if there are several
};

std::vector<Task::ValidationSet> validation_sets_of(const Task& task);

/// All ranks call it, and get the same.
Validation validate(Engine& engine, const Task& task);

/// Such as "validation loss 2.1000, accuracy 51.2%".
std::string describe(const Validation& validation);

/// The lowest validation loss so far. Of equal ones the first counts.
struct BestStep {
  int64_t step = 0;
  double loss = INFINITY;
  int64_t later_validations = 0;

  void observe(int64_t new_step, double new_loss) {
    ++later_validations;
    if (new_loss < loss) *this = {new_step, new_loss};
  }
};

}  // namespace lockstep::apps

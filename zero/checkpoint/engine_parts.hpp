#pragma once

#include "zero/step/stepper.hpp"

namespace lockstep::zero {

/// The owners of all that a checkpoint holds of one engine.
struct EngineParts {
  const Recipe& recipe;
  const ShardedModel& model;
  ShardedOptimizer& optimizer;
  LossScaler& scaler;
  Accumulation& accumulation;
  Stepper& stepper;
};

}  // namespace lockstep::zero

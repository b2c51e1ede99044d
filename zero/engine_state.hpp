#pragma once

#include "zero/checkpoint/engine_parts.hpp"
#include "zero/step/stepper.hpp"

namespace lockstep::zero {

/// What an Engine is made of. Each part owns its state, and the rooms below get only the parts
/// that they need.
struct EngineState {
  /// Places the model's parameters. All ranks call it together.
  EngineState(ModuleBase& module, Optimizer rules, const Recipe& recipe, const Layout& layout);

  /// Throws if the job has ended.
  dist::World& world() const;
  EngineParts parts() { return {recipe, model, optimizer, scaler, accumulation, stepper}; }

  const Recipe recipe;
  const int64_t recomputed_modules;
  ShardedModel model;
  ShardedOptimizer optimizer;
  LossScaler scaler;
  Accumulation accumulation;
  Stepper stepper;
  std::shared_ptr<const void> activation_store;
};

std::string weights_hash(const ShardedModel& model, dist::World& world);
std::string describe(const EngineState& engine);

}  // namespace lockstep::zero

#pragma once

#include "dist/world.hpp"
#include "lockstep/zero/engine.hpp"
#include "zero/step/accumulation.hpp"
#include "zero/step/sharded_optimizer.hpp"
#include "zero/step/training_position.hpp"

namespace lockstep::zero {

/// Ends an engine's steps, alike for every stage: check, clip, update. It keeps count of them.
class Stepper {
 public:
  Stepper(const Recipe& recipe, uint64_t random_key, Accumulation& accumulation,
          ShardedOptimizer& optimizer, LossScaler& scaler)
      : recipe_(recipe),
        accumulation_(accumulation),
        optimizer_(optimizer),
        scaler_(scaler),
        position_{.random_key = random_key} {}

  /// All ranks call it together.
  StepResult step();

  const TrainingPosition& position() const { return position_; }
  void restore(const TrainingPosition& position) { position_ = position; }

 private:
  dist::World& world() const;
  void require_agreement(const std::vector<Parameter*>& trained) const;
  std::string explain_non_finite(const std::vector<Parameter*>& trained) const;
  void lower_loss_scale(bool is_curable);
  void update(const std::vector<Parameter*>& trained, double schedule_factor, double norm);

  const Recipe& recipe_;
  Accumulation& accumulation_;
  ShardedOptimizer& optimizer_;
  LossScaler& scaler_;
  TrainingPosition position_;
};

}  // namespace lockstep::zero

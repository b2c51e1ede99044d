#pragma once

#include "lockstep/zero/options.hpp"

namespace lockstep::zero {

/// Follows a recipe's LossScale from step to step. Without one the scale stays 1.
class LossScaler {
 public:
  struct State {
    double scale = 1;
    int64_t clean_steps = 0;          // since the scale last changed
    int64_t tolerated_overflows = 0;  // by the hysteresis
  };

  explicit LossScaler(const std::optional<LossScale>& settings);

  bool is_used() const { return settings_.has_value(); }
  double scale() const { return state_.scale; }
  void after_clean_step();
  /// A smaller scale cannot cure a forward pass that overflowed. `applied` is the scale that the
  /// passes had, which another engine may have held lower than this one.
  void after_overflow(bool is_curable, double applied);

  const State& state() const { return state_; }
  /// A scale that was found under other settings would be wrong, or stay for ever.
  void restore(const State& state, bool has_same_settings);

 private:
  bool is_dynamic() const { return settings_ && settings_->growth_interval > 0; }
  double initial_scale() const { return settings_ ? settings_->initial : 1; }

  std::optional<LossScale> settings_;
  State state_;
};

}  // namespace lockstep::zero

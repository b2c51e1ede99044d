#include "zero/step/loss_scaler.hpp"

#include <algorithm>

namespace lockstep::zero {

LossScaler::LossScaler(const std::optional<LossScale>& settings)
    : settings_(settings), state_{.scale = initial_scale()} {}

void LossScaler::after_clean_step() {
  constexpr double kLargestScale = 0x1p40;
  if (!is_dynamic()) return;
  if (++state_.clean_steps >= settings_->growth_interval) {
    if (state_.scale < kLargestScale) state_.scale *= 2;
    state_.clean_steps = state_.tolerated_overflows = 0;
  } else if (settings_->consecutive_hysteresis) {
    state_.tolerated_overflows = 0;
  }
}

void LossScaler::after_overflow(bool is_curable, double applied) {
  if (!is_dynamic()) return;
  if (is_curable && state_.tolerated_overflows + 1 < settings_->hysteresis) {
    ++state_.tolerated_overflows;
  } else if (is_curable) {
    state_.scale = std::max(settings_->minimum, std::min(state_.scale, applied / 2));
  }
  state_.clean_steps = 0;
}

void LossScaler::restore(const State& state, bool has_same_settings) {
  state_ = state;
  if (!settings_ || !has_same_settings) state_.scale = initial_scale();
}

}  // namespace lockstep::zero

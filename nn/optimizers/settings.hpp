// What the built-in update rules share.
#pragma once

#include <cmath>

#include "kernels/update/updates.hpp"
#include "lockstep/nn/optimizer.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

/// Requires 0 <= value < limit.
inline void check_setting(const char* optimizer, const char* name, double value,
                          double limit = INFINITY) {
  if (value >= 0 && value < limit) return;
  if (std::isinf(limit)) {
    fail<InputError>("{}: {} is {}; use a finite number, 0 or more", optimizer, name, value);
  }
  fail<InputError>("{}: {} is {}; use 0 or more, and less than {}", optimizer, name, value, limit);
}

inline kernels::GradientFormula gradient_formula(const Update& update, double weight_decay) {
  const auto& factors = update.gradient_factors;
  return {{factors[0], factors[1], factors[2]}, static_cast<float>(weight_decay)};
}

}  // namespace lockstep

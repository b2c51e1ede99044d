// What the constructors of models share.
#pragma once

#include "nn/option_checks.hpp"

namespace lockstep {

inline constexpr double kWeightDeviation = 0.02;

/// The usual width of a gated feed-forward layer: 8/3 of the model's, up to a multiple of 64.
constexpr int64_t gated_width(int64_t width) { return (8 * width / 3 + 63) / 64 * 64; }

inline void check_heads(const char* model, int64_t heads, int64_t width) {
  if (width % heads == 0) return;
  fail("{}'s {} heads do not divide its width of {}; make the width a multiple of the heads", model,
       heads, width);
}

}  // namespace lockstep

#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// With a = input[..., i] and b = input[..., i + width / 2], output[..., i] = a cos - b sin and
/// output[..., i + width / 2] = b cos + a sin, of the fp32 angle position × frequencies[i].
struct Rotate {
  static constexpr const char* kName = "rotate";
  View input;        // [batch, heads, time, width], with any strides but a last one of 1
  View output;       // alike, and of the same floating-point type
  View frequencies;  // contiguous fp32 [width / 2]
  View positions;    // int64 [batch, time] with any strides; where absent, the time index
  bool backwards;    // negates the angle
  float factor = 1;  // on cos and sin
};

}  // namespace lockstep::kernels

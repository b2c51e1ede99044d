// Kernels whose values follow from each element's coordinates. Outputs have any strides. Element
// (..., column) has the `row` key that runtime/philox.hpp describes; a scalar counts as one axis.
#pragma once

#include "kernels/launch.hpp"
#include "runtime/philox.hpp"

namespace lockstep::kernels {

/// out[i] = start + i step along one axis: in int64 where `out` holds integers, else in double.
struct Sequence {
  static constexpr const char* kName = "sequence";
  View out;
  double real_start;
  double real_step;
  int64_t whole_start;
  int64_t whole_step;
};

/// With u = to_unit_interval(random_word(row, column)), and v the same for the key ~row:
/// uniform is u, cut to the bits of out's floating-point type so that it stays below 1;
/// normal is sqrt(-2 log(1 - u)) cos(2 pi v).
struct RandomFloats {
  static constexpr const char* kName = "random_floats";
  enum class Distribution : uint8_t { uniform, normal };

  Distribution distribution;
  RandomDraw draw;
  View out;
};

/// low + (w count >> 64), where w has the high half random_word(row, column) and the low half
/// random_word(~row, column). Any type.
struct RandomIntegers {
  static constexpr const char* kName = "random_integers";
  int64_t low;
  uint64_t count;
  RandomDraw draw;
  View out;
};

/// out = u < probability ? 0 : in * scale, with u as above. One shape; floating-point types.
struct DropElements {
  static constexpr const char* kName = "drop_elements";
  float probability;
  float scale;
  RandomDraw draw;
  View in;
  View out;
};

}  // namespace lockstep::kernels

#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// Reduces `in` over the axes where `out`, which has as many, has size 1. Any strides and types.
/// Integer inputs are reduced exactly, in int64. The order of a floating-point sum depends on the
/// two shapes alone.
struct Reduce {
  static constexpr const char* kName = "reduce";
  /// The extremes need at least one element, and are NaN if any is.
  enum class Kind : uint8_t { sum, mean, max, min };

  Kind kind;
  View in;
  View out;
};

/// The first place of the largest or smallest element along the last axis, which is not empty. NaN
/// beats any number. `values` and `indices` (int64) have one element for each row of `in`. Any
/// strides and types.
struct FindExtreme {
  static constexpr const char* kName = "find_extreme";
  bool largest;
  View in;
  View values;
  View indices;
};

/// Running sums along the last axis. Equal shapes, any strides and types. Integer inputs are summed
/// in int64.
struct CumulativeSum {
  static constexpr const char* kName = "cumulative_sum";
  bool from_back;  // each sum covers the rest of its row instead of the start
  View in;
  View out;
};

}  // namespace lockstep::kernels

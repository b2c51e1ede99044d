// Layer and RMS norms of the rows of contiguous [rows, columns] arrays, with columns > 0. Each
// view has its own floating-point type unless one is named.
#pragma once

#include <algorithm>

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// output = (input - mean) × scale × weight + bias, where scale = 1 / √(mean((input - mean)²) +
/// eps) and the mean is taken as 0 unless `centered`.
struct Normalize {
  static constexpr const char* kName = "normalize";
  View input;
  View weight;  // [columns], optional
  View bias;    // [columns], optional
  bool centered;
  float eps;
  View output;
  View statistics;  // fp32 [rows, 2]: receives the mean and the scale
};

/// The weight's and the bias's gradients are summed over chunks of this many rows, and then the
/// chunks, in an order that depends on their number alone.
inline int64_t normalize_chunk_rows(int64_t rows) {
  return std::max<int64_t>(32, (rows + 255) / 256);
}

/// Each gradient is optional.
struct NormalizeGrad {
  static constexpr const char* kName = "normalize_grad";
  View grad_output;
  View input;
  View weight;
  bool centered;
  View statistics;
  View grad_input;
  bool add_to_grad_input;
  View grad_weight;  // fp32 [columns]
  View grad_bias;    // fp32 [columns]
  View chunk_sums;   // fp32 [chunks, 2, columns]: workspace, present if either of those two is
};

}  // namespace lockstep::kernels

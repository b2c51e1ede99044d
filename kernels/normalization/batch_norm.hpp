// Normalisation of each channel of a contiguous [N, C, S] array that is not empty. Arrays of that
// shape share one floating-point type; all others are contiguous fp32 [C].
#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// output = (input - mean) / sqrt(variance + eps) * weight + bias
struct BatchNorm {
  static constexpr const char* kName = "batch_norm";
  View input;
  View weight;  // or absent
  View bias;    // or absent
  View mean;
  View variance;
  View output;
  float eps;
  /// Whether `mean` and `variance` are first written: the channel's own, divided by N * S.
  bool from_batch;
};

/// With `from_batch`, `grad_input` includes the paths through the mean and the variance.
struct BatchNormGrad {
  static constexpr const char* kName = "batch_norm_grad";
  View grad_output;
  View input;
  View weight;  // or absent
  View mean;
  View variance;
  View grad_input;  // or absent
  View grad_weight;
  View grad_bias;
  float eps;
  bool from_batch;
};

}  // namespace lockstep::kernels

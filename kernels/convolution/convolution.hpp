// Two-dimensional cross-correlation and its two gradients. In all three kernels `input` is
// [N, C, H, W], `weight` is [K, C / groups, R, S] and `output` is [N, K, P, Q]. All are contiguous,
// not empty, and of one floating-point type unless said otherwise. Sums are taken in fp32.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// As a direct convolution would have them.
inline double convolution_operations(const View& output, const View& weight) {
  const int64_t taps = weight.shape[1] * weight.shape[2] * weight.shape[3];
  return 2 * static_cast<double>(output.numel()) * static_cast<double>(taps);
}

/// Each pair is {height, width}. Output row p reads the input rows
/// p * stride - padding + r * dilation, and zeros where those lie outside.
struct ConvGeometry {
  std::array<int64_t, 2> stride;
  std::array<int64_t, 2> padding;
  std::array<int64_t, 2> dilation;
  int64_t groups;
  bool allows_winograd = true;
};

/// Writes `output`.
struct Conv {
  static constexpr const char* kName = "conv2d";
  View input;
  View weight;
  View bias;  // [K], or absent
  View output;
  ConvGeometry geometry;

  double operations() const { return convolution_operations(output, weight); }
};

/// Writes all of `grad_input`, with zeros where no window reaches.
struct ConvInputGrad {
  static constexpr const char* kName = "conv2d_input_grad";
  View grad_output;
  View weight;
  View grad_input;
  ConvGeometry geometry;

  double operations() const { return convolution_operations(grad_output, weight); }
};

/// Writes `grad_weight`, which is always fp32.
struct ConvWeightGrad {
  static constexpr const char* kName = "conv2d_weight_grad";
  View input;
  View grad_output;
  View grad_weight;
  View partial_sums;  // workspace: fp32 [conv_batch_chunks() - 1, grad_weight.numel()]
  ConvGeometry geometry;

  double operations() const { return convolution_operations(grad_output, grad_weight); }
};

/// Into how many runs of images a back end may cut the weight gradient's sum. Small weights offer
/// too little parallel work of their own.
inline int64_t conv_batch_chunks(int64_t images, int64_t weight_elements) {
  constexpr int64_t kMostChunks = 16;
  constexpr int64_t kWorkspaceElements = int64_t{1} << 19;
  const int64_t affordable = kWorkspaceElements / weight_elements;
  int64_t chunks = 1;
  while (chunks * 2 <= std::min({images, affordable, kMostChunks})) chunks *= 2;
  return chunks;
}

}  // namespace lockstep::kernels

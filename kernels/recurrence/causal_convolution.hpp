// A short convolution along time, of each channel alone, that stays inside each document. All views
// are contiguous.
#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// output[t] = Σ weight[taps - 1 - lag] × input[t - lag], over the lags from the largest down for
/// which t - lag is in the document of t. With `backwards` it is the adjoint: output[t] sums
/// input[t + lag] where t is in the document of t + lag.
struct CausalConvolution {
  static constexpr const char* kName = "causal_convolution";
  View input;            // [batch, time, channels], of any floating-point type
  View weight;           // fp32 [taps, channels]
  View document_starts;  // optional int32 [batch, time]
  View output;           // as `input`
  bool backwards = false;
};

/// The gradient of the weight, summed over the samples and then the times in order.
struct CausalConvolutionWeightGrad {
  static constexpr const char* kName = "causal_convolution_weight_grad";
  View input;
  View grad_output;
  View document_starts;
  View grad_weight;  // fp32 [taps, channels]
};

}  // namespace lockstep::kernels

// GELU by the tanh formula, written as x × sigmoid(2 × the argument of tanh).
#pragma once

#include "kernels/cuda/instructions.cuh"
#include "kernels/cuda/launch.cuh"

namespace lockstep::cuda {

inline constexpr float kGeluLinear = 1.5957691216F;  // 2 √(2 / π)
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;

/// kQuick is for results in 16 bits.
template <bool kQuick>
__device__ float gelu_gate(float x) {
  if (!kQuick) return 1 / (1 + expf(-x * fmaf(x * x, kGeluCubic, kGeluLinear)));
  return quick_reciprocal(1 + quick_exp2(x * fmaf(x * x, -kGeluCubic * kLog2E, -kGeluLinear * kLog2E)));
}

template <bool kQuick = false>
__device__ float gelu_tanh(float x) { return x * gelu_gate<kQuick>(x); }

template <bool kQuick = false>
__device__ float gelu_tanh_derivative(float x) {
  const float gate = gelu_gate<kQuick>(x);
  return fmaf(x * fmaf(-gate, gate, gate), fmaf(x * x, 3 * kGeluCubic, kGeluLinear), gate);
}

}  // namespace lockstep::cuda

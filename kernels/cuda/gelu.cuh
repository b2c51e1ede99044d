// GELU by the tanh formula, written as x × sigmoid(2 × the argument of tanh).
#pragma once

#include "kernels/cuda/launch.cuh"

namespace lockstep::cuda {

inline constexpr float kGeluLinear = 1.5957691216F;  // 2 √(2 / π)
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;

__device__ inline float gelu_gate(float x) {
  return 1 / (1 + expf(-x * fmaf(x * x, kGeluCubic, kGeluLinear)));
}

__device__ inline float gelu_tanh(float x) { return x * gelu_gate(x); }

__device__ inline float gelu_tanh_derivative(float x) {
  const float gate = gelu_gate(x);
  return fmaf(x * fmaf(-gate, gate, gate), fmaf(x * x, 3 * kGeluCubic, kGeluLinear), gate);
}

}  // namespace lockstep::cuda

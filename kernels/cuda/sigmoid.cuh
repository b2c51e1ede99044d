#pragma once

#include "kernels/cuda/launch.cuh"

namespace lockstep::cuda {

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

}  // namespace lockstep::cuda

#include "kernels/cuda/hopper.hpp"

#include <cstdlib>

bool lockstep::cuda::runs_hopper_code() {
  return std::getenv("LOCKSTEP_EMULATION_AMPERE") == nullptr;
}

// All views are contiguous, of one size and of one floating-point type.
#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// output = gate × sigmoid(gate) × up
struct SwiGlu {
  static constexpr const char* kName = "swiglu";
  View gate;
  View up;
  View output;
};

struct SwiGluGrad {
  static constexpr const char* kName = "swiglu_grad";
  View gate;
  View up;
  View grad_output;
  View grad_gate;
  View grad_up;
};

}  // namespace lockstep::kernels

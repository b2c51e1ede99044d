// All views are contiguous, of one size and of one floating-point type.
#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// output = gate × sigmoid(gate) × up, or else GELU(gate) × up by the tanh formula
struct SwiGlu {
  static constexpr const char* kName = "swiglu";
  View gate;
  View up;
  View output;
  bool uses_gelu = false;
};

struct SwiGluGrad {
  static constexpr const char* kName = "swiglu_grad";
  View gate;
  View up;
  View grad_output;
  View grad_gate;
  View grad_up;
  bool uses_gelu = false;
};

}  // namespace lockstep::kernels

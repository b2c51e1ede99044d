// Checks of backward rules against finite differences.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

using CheckedFunction = std::function<Tensor(const std::vector<Tensor>& inputs)>;

struct GradcheckOptions {
  /// The first step, times the element's size where that exceeds 1. If the derivatives disagree,
  /// two smaller steps are tried, in case a kink lies nearby.
  double step = 1.0 / 64;
  /// Derivatives may differ by atol + rtol |numerical|, and by the rounding error of the step.
  double rtol = 2e-3;
  double atol = 2e-4;
};

/// Compares every derivative of `function`, by each input that requires a gradient, with central
/// differences under Richardson extrapolation. Throws an Error that names the first input and
/// element that disagree. The inputs must be fp32 and small. They are changed in place and
/// restored, so a module's parameters can be among them. Every call sees the same random numbers.
void gradcheck(const CheckedFunction& function, const std::vector<Tensor>& inputs,
               const GradcheckOptions& options = {});

/// The same for the gradients that `create_graph` gives, and then for their derivatives.
void gradgradcheck(const CheckedFunction& function, const std::vector<Tensor>& inputs,
                   const GradcheckOptions& options = {});

}  // namespace lockstep

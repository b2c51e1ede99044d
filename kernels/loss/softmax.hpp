// Kernels on contiguous [rows, columns] arrays of one floating-point type, with columns > 0.
#pragma once

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// Each row's softmax, or its logarithm. A row that holds NaN or +inf, or only -inf, gives NaN.
struct Softmax {
  static constexpr const char* kName = "softmax";
  View input;
  View output;
  bool log;
};

/// With y = output and g = grad_output: y * (g - sum(g * y)), or for `log`, g - exp(y) * sum(g).
struct SoftmaxGrad {
  static constexpr const char* kName = "softmax_grad";
  View grad_output;
  View output;
  View grad_input;
  bool log;
};

/// Which class each row should have.
struct ClassTargets {
  View classes;  // contiguous int64 [rows]; a value that is no column and not ignored is an error
  int64_t ignore_index;
  float smoothing;
};

/// With l = log_softmax(row): loss = -(1 - smoothing) * l[class] - smoothing * mean(l), where the
/// second term is left out for a smoothing of 0. Ignored rows have a loss of 0.
struct CrossEntropy {
  static constexpr const char* kName = "cross_entropy";
  View logits;
  ClassTargets targets;
  View losses;       // fp32 [rows]
  View normalizers;  // fp32 [rows, 2]: the row's maximum m, and the sum of exp(logit - m)
};

/// grad_logits = grad_loss * (softmax(row) - smoothing / columns - (1 - smoothing) at the class),
/// and exactly 0 in ignored rows, whatever their `grad_losses`.
struct CrossEntropyGrad {
  static constexpr const char* kName = "cross_entropy_grad";
  View logits;
  ClassTargets targets;
  View normalizers;
  View grad_losses;  // fp32 [rows], any stride
  View grad_logits;
};

}  // namespace lockstep::kernels

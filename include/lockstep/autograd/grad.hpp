#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

struct GradOptions {
  /// The gradient of each output; not needed for scalars.
  std::vector<Tensor> grad_outputs;
  bool retain_graph = false;
  /// Return gradients that can be differentiated. It implies `retain_graph`.
  bool create_graph = false;
  /// Return an undefined tensor for an input that the outputs do not depend on.
  bool allow_unused = false;
};

/// The gradients of the sum of `outputs`. No tensor's grad() and no engine's sums change.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});
inline std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs,
                                const GradOptions& options = {}) {
  return grad(std::vector{output}, inputs, options);
}
Tensor grad(const Tensor& output, const Tensor& input, const GradOptions& options = {});

bool is_grad_enabled();

/// Switches recording on or off until the end of the scope.
class GradMode {
 public:
  [[nodiscard]] explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool previous_;
};

struct NoGrad : GradMode {
  [[nodiscard]] NoGrad() : GradMode(false) {}
};

/// Until the end of the scope, the first op or backward rule that makes a NaN throws, by name. It
/// reads every result, so it is slow.
class DetectAnomaly {
 public:
  [[nodiscard]] DetectAnomaly();
  ~DetectAnomaly();
  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;

 private:
  bool previous_;
};

}  // namespace lockstep

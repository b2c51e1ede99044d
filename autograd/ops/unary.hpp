// The frame of an elementwise op on one tensor.
#pragma once

#include "autograd/ops/elementwise.hpp"

namespace lockstep {

struct UnaryOp {
  enum class Saves : uint8_t { input, output };

  const char* name;
  Formula formula;
  Saves saves;
  /// The input's gradient by differentiable ops, from the output's and from what was saved.
  Tensor (*gradient)(const Tensor& grad, const Tensor& saved, double parameter);
  /// The same in one kernel, for passes that are not recorded.
  std::optional<Formula> fused_gradient;

  /// The rule refers to this object, so it must be static.
  Tensor operator()(const Tensor& x, std::optional<double> parameter = {}) const;
};

}  // namespace lockstep

#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep {

struct LoraAdapter;

struct LinearOptions {
  bool bias = true;
};

/// x · weightᵀ + bias. Both start uniform within ±1/√in_features.
class Linear : public Module<Linear> {
 public:
  Linear(int64_t in_features, int64_t out_features, const LinearOptions& options = {});

  /// A `residual` of the result's shape is added in the same pass.
  Tensor forward(const Tensor& x, const Tensor& residual = {});

  Tensor weight;  // [out_features, in_features]
  Tensor bias;    // [out_features], or undefined
  /// Null unless apply_lora() has set it. Code that reads `weight` itself must then call the layer.
  std::shared_ptr<const LoraAdapter> adapter;
};

}  // namespace lockstep

#pragma once

#include "lockstep/nn/fine_tuning.hpp"
#include "lockstep/nn/modules/linear.hpp"

namespace lockstep {

struct LoraAdapter {
  Linear& down;  // lora_A
  Linear& up;    // lora_B
  LoraOptions options;

  double scale() const { return options.alpha / static_cast<double>(options.rank); }
  /// `result` plus the adapter's part for the input `x`.
  Tensor add_to(const Tensor& result, const Tensor& x) const;
};

struct NamedLinear {
  std::string name;
  Linear* layer;
};

/// Without those that adapters are made of.
std::vector<NamedLinear> linears_of(ModuleBase& model);

/// The layer's weight as it is now, with its adapter, if it has one, added.
Init merged_weight(const Linear& layer);

}  // namespace lockstep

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

/// Its factors start as apply_lora() says.
void add_adapter(Linear& layer, const LoraOptions& options);

/// `base` + `scale` × `up` · `down`, for row-major factors and a matrix of so many `columns`.
Init with_low_rank_change(Init base, std::vector<float> down, std::vector<float> up, int64_t rank,
                          int64_t columns, float scale);

/// The layer's weight as it is now, with its adapter, if it has one, added.
Init merged_weight(const Linear& layer);

}  // namespace lockstep

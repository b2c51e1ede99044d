// Training part of a model. Call these before giving the model to an Engine.
//
// A pattern names a module or a parameter in full, or by its last parts: "q_proj" and
// "layers.*.q_proj" both match "layers.0.self_attn.q_proj". `*` stands for any text. A pattern that
// matches nothing throws InputError.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

class ModuleBase;

/// Freezes the parameters that match, and all in the modules that do. They then take no gradient
/// and no optimizer state.
void freeze(ModuleBase& model, const std::vector<std::string>& patterns);

struct LoraOptions {
  int64_t rank = 8;
  double alpha = 16;
  double dropout = 0;  // of an adapter's input
  /// Patterns for the Linears to adapt.
  std::vector<std::string> targets = {"*"};
  /// Patterns for the modules and parameters that are trained in full. They take no adapter.
  std::vector<std::string> train;
};

/// Freezes the model, and makes each target add alpha / rank × lora_B(lora_A(x)) to its result.
/// These two become its children, and lora_B starts at zero.
void apply_lora(ModuleBase& model, const LoraOptions& options = {});

/// Adds each adapter to its Linear's weight, and removes it. No Engine may hold the model.
void merge_lora(ModuleBase& model);

}  // namespace lockstep

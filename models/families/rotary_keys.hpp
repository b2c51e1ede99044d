// Rotary embeddings in config.json. Version 5 of transformers moved `rope_theta` and `rope_scaling`
// into `rope_parameters`; both layouts are read.
#pragma once

#include "models/config_file.hpp"
#include "models/layers/rotations.hpp"

namespace lockstep {

struct RotaryConventions {
  std::string base_key = "rope_theta";
  /// The key for the share of a head that turns. Empty in a family whose heads turn whole.
  std::string share_key;
  /// Phi-3 once called longrope so.
  bool yarn_is_longrope = false;
};

layers::RotaryOptions read_rotary(const ConfigFile& config, int64_t head_width,
                                  const RotaryConventions& conventions = {});

/// In a family whose sliding layers have settings of their own. In the older layout, all that
/// those have is `sliding_base`.
layers::RotaryOptions read_layer_rotary(const ConfigFile& config, int64_t head_width, bool slides,
                                        double sliding_base);

/// The most tokens that a model with these rotations is meant for.
int64_t read_context(const ConfigFile& config, const layers::RotaryOptions& rotary);

}  // namespace lockstep

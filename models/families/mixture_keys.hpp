// What the mixtures of experts have in common in config.json.
#pragma once

#include "models/families/decoder.hpp"

namespace lockstep {

/// Experts like `expert`. `usual_count` serves if the config gives no count.
layers::MixtureOptions read_mixture(const ConfigFile& config, const FeedForwardOptions& expert,
                                    int64_t usual_count);
/// The weight of the balancing loss, which counts only where `output_router_logits` is set.
double read_balancing_weight(const ConfigFile& config);
/// A new mixture has 8 experts, chooses 2, and is balanced.
void fit_new_mixture(ConfigFile& config);

}  // namespace lockstep

// From a config to what an Engine takes. Each function refuses keys that contradict each other.
#pragma once

#include "lockstep/apps/config.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/nn/optimizer.hpp"
#include "lockstep/zero/options.hpp"

namespace lockstep::apps {

Recipe read_recipe(Config& config);
Layout read_layout(Config& config);
/// A line on what `device: auto` will choose, and why; empty if the config names a device.
std::string explain_device(const Config& config);
/// As a config writes it.
const char* spell(Offload place);

/// Refuses a `recompute` that asks for what the model does not have.
void check_recompute(const Config& config, const Layout& layout, ModuleBase& model);

/// Muon's default differs from SGD's.
void resolve_momentum(Config& config);
/// Unless told otherwise, weight decay spares the parameters with fewer than two axes: biases and
/// norms.
Optimizer make_optimizer(const Config& config, const ModuleBase& model);
Schedule read_schedule(Config& config);

/// A line for each key that was changed, but that the chosen optimizer or schedule does not read.
std::string describe_idle_keys(const Config& config);

}  // namespace lockstep::apps

// From a config to typed settings: below these functions, nothing looks a key up. Each refuses keys
// that contradict each other, and writes what `auto` turns out to be back into the config.
#pragma once

#include "apps/config/blame.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/nn/optimizer.hpp"
#include "lockstep/zero/options.hpp"
#include "lockstep/zero/plan.hpp"

namespace lockstep::apps {

/// What must be in force before a task makes its model.
struct StartSettings {
  uint64_t seed;
  std::optional<int64_t> threads;  // for each rank; nothing for auto
};

struct OptimizerSettings {
  using Rule = std::shared_ptr<const UpdateRule>;

  double lr;
  Rule rule;
  Rule undecayed_rule;  // for parameters with fewer than two axes; null if all decay
  Rule matrix_rule;     // for the hidden matrices; null without Muon

  Optimizer optimizer_for(const ModuleBase& model) const;
};

struct CheckpointSettings {
  std::optional<int64_t> every;  // 0 for the last step alone, and nothing for none at all
  int64_t keep;

  bool is_due(int64_t step, bool is_last_step) const;
  /// Whether a run may have been killed after `steps` with nothing saved yet.
  bool may_precede_first(int64_t steps) const;
};

struct LogSettings {
  bool gradient_hashes;
  bool gradient_norms;
  bool tensorboard;
};

/// Read once the task is made, since a task may set keys.
struct RunSettings {
  int64_t steps;
  Blame steps_key;
  int64_t eval_every;
  OptimizerSettings optimizer;
  CheckpointSettings checkpoints;
  LogSettings logs;
  std::optional<MemoryBudget> budget;  // it may change the layout keys that were left unset
};

StartSettings read_start_settings(const Config& config);
RunSettings read_run_settings(const Config& config);
OptimizerSettings read_optimizer(const Config& config);
CheckpointSettings read_checkpoint_settings(const Config& config);

Recipe read_recipe(Config& config);
Schedule read_schedule(Config& config);
/// Muon's default differs from SGD's.
void resolve_momentum(Config& config);

Layout read_layout(Config& config);
/// The same for a plan, where a GPU that the config names need not be there.
Layout read_planned_layout(Config& config);
std::optional<MemoryBudget> read_budget(const Config& config);
/// Writes what a budget has chosen into the config.
void resolve_layout(Config& config, const Layout& chosen, const MemoryBudget& budget);
/// A line on what `device: auto` will choose, and why; empty if the config names a device.
std::string explain_device(const Config& config);
/// As a config writes it.
const char* spell(Offload place);
/// Refuses a `recompute` that asks for what the model does not have.
void check_recompute(const Config& config, const Layout& layout, ModuleBase& model);

/// A line for each key that was changed, but that the chosen optimizer or schedule does not read.
std::string describe_idle_keys(const Config& config);

}  // namespace lockstep::apps

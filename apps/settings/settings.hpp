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
  bool keeps_best;
  bool background;

  bool is_due(int64_t step, bool is_last_step) const;
  /// Whether a run may have been killed after `steps` with nothing saved yet.
  bool may_precede_first(int64_t steps) const;
};

struct EvalSettings {
  bool is_first;     // before the first step too
  int64_t every;     // 0 for the last step alone
  int64_t patience;  // 0 for no end to it

  bool is_due(int64_t step, int64_t steps) const {
    return step == steps || (every > 0 && step % every == 0);
  }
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
  EvalSettings eval;
  OptimizerSettings optimizer;
  CheckpointSettings checkpoints;
  LogSettings logs;
  std::optional<MemoryBudget> budget;  // it may change the layout keys that were left unset
};

StartSettings read_start_settings(const Config& config);
RunSettings read_run_settings(Config& config, int64_t epoch_steps, bool has_validation);
OptimizerSettings read_optimizer(const Config& config);
CheckpointSettings read_checkpoint_settings(const Config& config, int64_t epoch_steps = 0);

/// From `epochs`. `epoch_steps` is 0 for a task that has none.
void resolve_steps(Config& config, int64_t epoch_steps);
Recipe read_recipe(Config& config);
Schedule read_schedule(Config& config);
/// In steps, however it was given.
int64_t read_warmup(const Config& config);
/// A line if the schedule wastes much of the run.
std::string warn_of_schedule(const Config& config, const Schedule& schedule);
/// Those that differ from one optimizer to another.
void resolve_optimizer_defaults(Config& config);

Layout read_layout(Config& config);
/// Layout::static_graph, which is known only once the task is.
bool read_static_graph(const Config& config, bool of_task);
/// As read_layout() for a plan, where a GPU that the config names need not be there.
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

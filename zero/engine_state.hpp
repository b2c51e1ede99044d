#pragma once

#include "lockstep/zero/engine.hpp"
#include "zero/parameter.hpp"

namespace lockstep::zero {

/// All that the next step depends on besides tensors. A checkpoint holds it.
struct Progress {
  int64_t steps = 0;
  uint64_t random_key = 0;
  double loss_scale = 1;
  int64_t clean_steps = 0;  // since the loss scale last changed
  int64_t skipped_in_a_row = 0;
  int64_t skipped_steps = 0;
  int64_t tolerated_overflows = 0;  // by the loss scale's hysteresis
};

/// What has been gathered for the coming step, besides gradients.
struct Tally {
  double loss = 0;
  double weight = 0;
  int64_t loops = 0;
  /// Set when backward threw, or a loop was left early.
  bool interrupted = false;
};

struct EngineState {
  /// Places the model's parameters. All ranks call it together.
  EngineState(ModuleBase& model, Optimizer optimizer, const Recipe& recipe, const Layout& layout);
  ~EngineState();

  /// Throws if the job has ended.
  Coordinator& coordinator() const;
  int64_t micro_batch_count() const { return recipe.global_batch / recipe.micro_batch; }
  bool has_gradients() const;
  /// Throws if an update stopped halfway.
  void require_whole_update() const;
  /// Where the update runs.
  Arena update_arena() const {
    return layout.offload_optimizer == Offload::none ? Arena::compute : Arena::host;
  }

  /// After each rank has changed the elements that it updates: completes the working copies, and
  /// tells older graphs. All ranks call it together, in a meeting's wake.
  void publish(const std::vector<Parameter*>& changed) const;

  ModuleBase& model;
  Optimizer optimizer;
  Recipe recipe;
  Layout layout;
  int rank;
  int ranks;
  int32_t id = 0;
  Coordinator* joined = nullptr;  // null once the job has ended

  Place weight_place;
  Place gradient_place;
  Place optimizer_place;

  /// In the model's order.
  std::vector<std::unique_ptr<Parameter>> parameters;
  std::vector<NamedTensor> buffers;
  int64_t recomputed_modules = 0;

  Progress progress;
  Tally tally;
  /// From the first change of an update to its last, and so for good if it throws in between.
  bool is_half_updated = false;
};

/// Fills in defaults, and throws InputError for what cannot work.
Recipe resolve(Recipe recipe);
void check(const Layout& layout);

/// Cuts the model's parameters into units, and gives this rank its part of each.
void place_parameters(EngineState& engine);

/// Throws if a View keeps one of them gathered, where a change to its shards would not show.
void require_unviewed(const std::vector<Parameter*>& parameters);

StepResult take_step(EngineState& engine);
std::string weights_hash(EngineState& engine);
std::string describe(const EngineState& engine);

}  // namespace lockstep::zero

#pragma once

#include <unordered_map>

#include "zero/sharding/sharded_model.hpp"
#include "zero/storage/optimizer_state.hpp"

namespace lockstep::zero {

/// An optimizer with this rank's part of its state.
class ShardedOptimizer {
 public:
  ShardedOptimizer(Optimizer optimizer, const ShardedModel& model, StateType state_type);

  std::vector<ParamGroup>& groups() { return optimizer_.param_groups(); }
  const std::vector<ParamGroup>& groups() const { return optimizer_.param_groups(); }
  const UpdateRule& rule_of(const Parameter& parameter) const {
    return *groups().at(parameter.group()).rule;
  }

  /// Applies these parameters' gradients, times `clip_factor`, and clears them. All ranks call it
  /// together, straight after a collective.
  void update(const std::vector<Parameter*>& parameters, double schedule_factor, float clip_factor);
  /// Throws if an update stopped halfway, or the averages are in use. `step` is for the message.
  void require_whole_update(int64_t step) const;

  /// One of the tensors that a parameter's rule keeps.
  struct StateLayout {
    std::string name;
    Shape shape;
    Partition partition;
    Range updated;  // as Weights::updated, and the same unless the shape is not the parameter's
    StateType type;
  };
  std::vector<StateLayout> state_layout(const Parameter& parameter) const;

  /// All ranks call these three together, straight after a collective.
  ParamState whole_state(const Parameter& parameter) const;
  void set_state(Parameter& parameter, const ParamState& state);
  /// Exchanges the weights with their averages. Until that is undone, no step or save is possible.
  void swap_averages();
  bool shows_averages() const { return shows_averages_; }

  int64_t updates_of(const Parameter& parameter) const { return states_.at(&parameter).updates; }
  /// One for each of the rule's state names, once the parameter has been updated. Each covers
  /// StateLayout::updated.
  const std::vector<OptimizerState>& state_of(const Parameter& parameter) const {
    return states_.at(&parameter).buffers;
  }

  /// For a checkpoint: sets the count, and makes or drops the buffers, which the caller then fills.
  void restore_updates(Parameter& parameter, int64_t updates);
  /// Once all weights and all state have been restored.
  void forget_failed_update() { is_half_updated_ = false; }

 private:
  struct State {
    std::vector<OptimizerState> buffers;
    int64_t updates = 0;
  };

  /// Where the state is at hand.
  Arena state_arena() const;
  /// Makes the master copy and the state, as zeros, if they do not exist yet.
  void require_state(Parameter& parameter);
  /// `whole_gradient` is absent where the rank updates only its shard.
  void update(const Parameter& parameter, Array whole_gradient, double schedule_factor,
              float clip_factor);

  Optimizer optimizer_;
  const ShardedModel& model_;
  StateType state_type_;
  std::unordered_map<const Parameter*, State> states_;
  /// From the first change of an update to its last, and so for good if it throws in between.
  bool is_half_updated_ = false;
  bool shows_averages_ = false;
};

}  // namespace lockstep::zero

#pragma once

#include "autograd/sink.hpp"
#include "zero/ordered_sum.hpp"
#include "zero/unit.hpp"

namespace lockstep::zero {

struct EngineState;

/// What an engine keeps for one parameter besides its weights. Sums cover this rank's shard, but
/// whether they exist is the same on all ranks.
class Parameter final : public GradientSink {
 public:
  Parameter(EngineState& engine, std::string name, Tensor tensor, std::shared_ptr<Unit> unit,
            int index, int group);
  ~Parameter() override;
  Parameter(const Parameter&) = delete;
  Parameter& operator=(const Parameter&) = delete;

  Weights& weights() const { return unit->weights[index]; }
  Range shard() const;

  /// Adds this rank's shard of contributions to the accumulator of a backward pass.
  void accumulate(int pass, std::vector<Term> terms);
  /// Ends a loop: adds the accumulators from `first_pass` on, times `factor`, to the gradient.
  void close_accumulators(int first_pass, float factor);
  void clear_gradient();
  /// The whole gradient but for `normaliser`. All ranks call it together, in a meeting's wake.
  Array gather_gradient() const;

  /// Makes the master copy and the optimizer's state, as zeros, if they do not exist yet.
  void require_optimizer_state();

  void receive(Array contribution) override;
  Tensor gradient() override;
  void zero_grad() override;

  EngineState& engine;
  const std::string name;
  const Tensor tensor;
  const std::shared_ptr<Unit> unit;
  const int index;  // in the unit
  const int group;  // in the optimizer; -1 for a frozen parameter that it does not hold

  std::vector<OrderedSum> accumulators;  // one for each backward pass of a micro-batch
  /// The gradient so far is this sum times `normaliser`.
  OrderedSum sum;
  float normaliser = 1;

  std::vector<Shelf> optimizer_state;  // each covers weights().updated
  int64_t updates = 0;
};

/// Completes `whole`, a flat array of which every rank has filled in its own shard. All ranks call
/// it together, in a meeting's wake.
void share_shards(const std::vector<std::pair<const Partition*, Array>>& wholes);

}  // namespace lockstep::zero

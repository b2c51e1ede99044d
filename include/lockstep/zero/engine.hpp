#pragma once

#include <map>
#include <memory>
#include <string>

#include "lockstep/nn/module.hpp"
#include "lockstep/nn/optimizer.hpp"
#include "lockstep/runtime/micro_batch.hpp"
#include "lockstep/zero/options.hpp"

namespace lockstep {

namespace zero {
struct EngineState;
class BatchLoop;
}  // namespace zero

struct StepResult {
  int64_t step = 0;      // from 1
  double loss = 0;       // the weighted mean over micro-batches of the losses given to backward
  double grad_norm = 0;  // before clipping
  double lr = 0;         // of the first parameter group
  double weight = 0;     // the sum of the micro-batches' weights
  std::string skipped;   // why nothing was updated; empty after an update
};

/// This rank's share of one global batch, for a range-based for loop that runs to its end.
class MicroBatches {
 public:
  struct End {};
  struct Iterator {
    zero::BatchLoop* loop;
    MicroBatch operator*() const;
    Iterator& operator++();
    bool operator!=(End) const;
  };

  explicit MicroBatches(std::unique_ptr<zero::BatchLoop> loop);
  ~MicroBatches();
  Iterator begin();
  End end() { return {}; }

 private:
  std::unique_ptr<zero::BatchLoop> loop_;
};

/// Trains a model on all ranks of the job:
///
///   for (MicroBatch micro : engine.micro_batches()) loss_of(micro).backward();
///   engine.step();
///
/// Every rank makes the same engines and the same calls on them; inside the loop they may differ.
class Engine {
 public:
  /// Takes over the model's parameters. They stay readable after the engine is gone.
  Engine(ModuleBase& model, Optimizer optimizer, const Recipe& recipe = {},
         const Layout& layout = {});
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// The loop adds the weighted mean of its micro-batches' gradients to every parameter that its
  /// backward passes reach, those of other engines too.
  MicroBatches micro_batches();

  /// Checks, clips and applies the gradients, and clears them.
  StepResult step();
  void zero_grad();

  /// The weighted mean of `measure` over samples 0 to `samples` - 1, each counted once. It runs in
  /// eval mode without gradients, and leaves training as it was.
  double evaluate(int64_t samples, const std::function<Tensor(const MicroBatch&)>& measure);

  /// What record_metric() was given in the last loop over micro-batches, or the last evaluation:
  /// the weighted mean for each name.
  std::map<std::string, double> metrics() const;

  int64_t steps_taken() const;
  /// How many ranks get a micro-batch.
  int busy_ranks() const;
  /// A group's `lr` may be changed between steps.
  std::vector<ParamGroup>& param_groups();

  /// A hash of the logical fp32 parameters and buffers, the same under every layout.
  std::string weights_hash();

  /// What is in force, and which settings buy nothing: a few lines for the start of a run.
  std::string describe() const;

  /// Internal.
  zero::EngineState& state() const { return *state_; }

 private:
  std::unique_ptr<zero::EngineState> state_;
};

}  // namespace lockstep

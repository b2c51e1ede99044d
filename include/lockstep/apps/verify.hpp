// Checks the promise on this machine: one recipe, briefly, under a matrix of layouts.
#pragma once

#include "lockstep/apps/compare.hpp"
#include "lockstep/apps/trainer.hpp"
#include "lockstep/zero/checkpoint.hpp"

namespace lockstep {

struct VerifyOptions {
  int64_t steps = 6;
  /// Of most trials with several ranks. One has a rank more, so that the shares are uneven.
  int ranks = 2;
  /// Of the trials that recompute. Give `{}` for a model without blocks.
  Recompute recompute{.blocks = Recompute::kAllBlocks};
};

struct TrialResult {
  std::string layout;  // in words
  std::string weights_hash;
  double tokens_per_s = 0;        // of the median step; a loop's tokens are its batches' weights
  int64_t peak_tensor_bytes = 0;  // of the largest rank

  std::optional<Difference> difference;  // from the first trial
  std::string first_tensor;              // whose gradient differs, where that is known
  std::string error;                     // why the trial did not end; empty if it did
};

struct Verification {
  std::vector<TrialResult> trials;
  /// Lines on what the trials could not exercise.
  std::string notes;

  /// Every trial ended, and with the same bits.
  bool passed() const;
  /// A row for each trial, and the verdict.
  std::string table() const;
};

/// Verifies a config as `lockstep verify` does, on ranks that are threads. The first trial has the
/// config's own layout, and what it throws is passed on.
Verification verify(const std::string& config_file, const std::vector<std::string>& overrides,
                    const TaskFactory& make_task, const VerifyOptions& options = {});

/// One rank's part in running your own loop under one layout.
class Trial {
 public:
  using Step = std::function<StepResult()>;

  /// For each engine that the loop makes.
  virtual const Layout& layout() const = 0;

  /// Calls `step` for each step of the trial, after loading a checkpoint if the trial resumes. Call
  /// it once. `step` should return what an engine's step() did.
  virtual void run(const std::vector<Checkpoints::NamedEngine>& engines, const Step& step) = 0;
  void run(Engine& engine, const Step& step) { run({{"model", engine}}, step); }

 protected:
  ~Trial() = default;
};

/// Verifies your own loop. `loop` runs on every rank of every trial, each a thread: it builds the
/// model and the engines afresh, and calls `run`. What the first trial throws is passed on.
Verification verify(const std::function<void(Trial&)>& loop, const VerifyOptions& options = {});

}  // namespace lockstep

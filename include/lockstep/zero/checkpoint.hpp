// Saving training, and continuing it under any layout. (For recompute, see
// autograd/checkpoint.hpp.)
#pragma once

#include <map>
#include <optional>

#include "lockstep/zero/engine.hpp"

namespace lockstep {

/// Whatever else a loop needs to continue. Rank 0's is saved, and all ranks get it back.
struct UserState {
  std::map<std::string, std::string> values;  // any bytes
  std::map<std::string, Tensor> tensors;      // they come back on the default device
};

struct CheckpointOptions {
  /// How many of the newest checkpoints stay; 0 for all.
  int64_t keep = 2;
  /// Settings of your own that must not change, beside those of each engine's Recipe.
  std::map<std::string, std::string> recipe;
  /// Load although the recipe has changed.
  bool accept_changes = false;
  /// Leave out parameters that are frozen and were never trained. Loading leaves them as they are,
  /// so put a hash of their source in `recipe`.
  bool omit_frozen = false;
  /// Where the host has memory to spare, save() only copies the tensors there, and a thread writes
  /// them. The process then grows by the size of its files for a while.
  bool background = false;
};

/// A line such as "\n  steps: was 10, is 20" for each setting that differs between two recipes.
std::string list_changes(const std::map<std::string, std::string>& before,
                         const std::map<std::string, std::string>& now,
                         const std::string& key_prefix = "");

struct LoadedCheckpoint {
  int64_t step = 0;
  std::string path;
  UserState user;
  /// What is wrong with each newer checkpoint. Rank 0 has printed these on standard error.
  std::vector<std::string> damage;
};

/// The checkpoints of one run, in a folder that all ranks share and no other run writes to:
///
///   Checkpoints checkpoints("checkpoints", engine);
///   checkpoints.load();
///   while (engine.steps_taken() < steps) {
///     ...
///     if (engine.step().step % 100 == 0) checkpoints.save(engine.steps_taken());
///   }
///   checkpoints.wait();
///
/// All ranks make the same calls, between steps. What fails on one rank throws on all.
class Checkpoints {
 public:
  struct NamedEngine {
    std::string name;
    Engine& engine;
  };

  /// The engine is named "model".
  Checkpoints(const std::string& folder, Engine& engine, const CheckpointOptions& options = {});
  Checkpoints(const std::string& folder, const std::vector<NamedEngine>& engines,
              const CheckpointOptions& options = {});
  /// Lets a save finish, but can only print its failure.
  ~Checkpoints();
  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;

  /// Restores the engines and the random numbers from the newest whole checkpoint, and returns
  /// nothing if the folder has none at all. It throws InputError, and changes nothing, if the model
  /// or the recipe differs. If all checkpoints are damaged it throws too, and the engines' values
  /// are then unspecified.
  std::optional<LoadedCheckpoint> load();

  /// `step` must be later than any in the folder, and no gradients may be pending. It returns once
  /// the operating system has the bytes; they reach the disk while training goes on. If that fails,
  /// the next call here throws.
  void save(int64_t step, const UserState& user = {});
  /// From the next save on, this step stays besides the newest, in place of any earlier choice.
  void keep_step(int64_t step);
  void keep_steps(const std::vector<int64_t>& steps);
  /// Returns once the last save is durable.
  void wait();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Gives a model the parameters and buffers that its engine had, or the engines that shared it.
/// `path` is one checkpoint, or a folder whose newest whole one is taken. All ranks call it.
/// Parameters that have not been used yet are read when they are, so an engine made afterwards
/// holds only this rank's shards.
LoadedCheckpoint load_weights(const std::string& path, ModuleBase& model,
                              const std::vector<std::string>& engines = {"model"});

}  // namespace lockstep

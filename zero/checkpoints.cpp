#include "lockstep/zero/checkpoint.hpp"

#include <filesystem>
#include <utility>

#include "lockstep/dist/job.hpp"
#include "runtime/context.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/held_folder.hpp"
#include "zero/checkpoint/load.hpp"
#include "zero/checkpoint/save.hpp"
#include "zero/checkpoint/together.hpp"
#include "zero/comm/collectives.hpp"
#include "zero/engine_state.hpp"

namespace lockstep {

std::string list_changes(const zero::Settings& before, const zero::Settings& now,
                         const std::string& key_prefix) {
  zero::Settings all = before;
  all.insert(now.begin(), now.end());
  std::string changes;
  for (const auto& [key, any] : all) {
    const std::string was = before.contains(key) ? before.at(key) : "not set";
    const std::string is = now.contains(key) ? now.at(key) : "not set";
    if (was != is) changes += fmt::format("\n  {}{}: was {}, is {}", key_prefix, key, was, is);
  }
  return changes;
}

struct Checkpoints::State {
  std::string folder;
  CheckpointOptions options;
  std::map<std::string, zero::EngineParts> engines;
  std::vector<std::string> damaged_paths;  // the next save sets them aside
  std::optional<HeldFolder> surroundings;
  std::string held_folder;
  std::unique_ptr<zero::Save> pending;
  std::vector<int64_t> kept_steps;
  int64_t saved_step = -1;  // by the last save, if that went well

  /// Saves go through the nearest folder around this one, so that they follow it if it is moved.
  void hold_surroundings() {
    namespace fs = std::filesystem;
    const fs::path whole = (fs::absolute(folder) / "").parent_path();
    fs::path around = whole.parent_path();
    for (std::error_code is_absent; !fs::is_directory(around, is_absent);)
      around = around.parent_path();
    held_folder = fs::path(surroundings.emplace(around).path()) / whole.lexically_relative(around);
  }

  void require_fit(const zero::TensorReader& reader) const {
    const zero::Manifest& manifest = reader.manifest();
    std::string changes = list_changes(manifest.recipe, options.recipe);
    for (const auto& [name, engine] : engines) {
      std::vector<NamedTensor> parameters;  // another engine may hold the rest of the model
      for (const zero::Parameter* each : engine.model.parameters()) {
        parameters.push_back({each->name(), each->tensor()});
      }
      require_same_model(reader, name, parameters, engine.model.buffers());
      require_same_optimizer(reader, name, engine.model, engine.optimizer);
      changes += list_changes(manifest.engines.at(name).recipe, zero::settings_of(engine.recipe),
                              name + ".");
    }
    for (const auto& [name, saved] : manifest.engines) {
      if (!engines.contains(name)) changes += fmt::format("\n  the engine '{}' is gone", name);
    }
    if (changes.empty() || options.accept_changes) return;
    fail<InputError>(
        "the recipe has changed since {} was saved:{}\nUndo that, or set accept_changes.",
        reader.folder(), changes);
  }
};

Checkpoints::Checkpoints(const std::string& folder, Engine& engine,
                         const CheckpointOptions& options)
    : Checkpoints(folder, std::vector<NamedEngine>{{"model", engine}}, options) {}

Checkpoints::Checkpoints(const std::string& folder, const std::vector<NamedEngine>& engines,
                         const CheckpointOptions& options)
    : state_(std::make_unique<State>(State{folder, options})) {
  if (folder.empty()) fail<InputError>("checkpoints need a folder; its name is empty");
  if (options.keep < 0) fail<InputError>("keep is {}; give a count, or 0 for all", options.keep);
  state_->hold_surroundings();
  zero::format_manifest({.recipe = options.recipe});  // better to fail now than at the first save
  for (const auto& [name, engine] : engines) {
    if (name.empty() || name == "user" || name.find('/') != std::string::npos ||
        !state_->engines.emplace(name, engine.state().parts()).second) {
      fail<InputError>(
          "an engine cannot be saved as '{}'; give each its own name, without '/' and not 'user'",
          name);
    }
  }
}

Checkpoints::~Checkpoints() = default;

std::optional<LoadedCheckpoint> Checkpoints::load() {
  wait();
  for (const auto& [name, engine] : state_->engines) {
    if (!engine.optimizer.shows_averages()) continue;
    fail("a checkpoint cannot be loaded inside use_averaged_weights(); do that outside");
  }
  const auto restore = [&](zero::TensorReader& reader) {
    for (const auto& [name, engine] : state_->engines) restore_engine(reader, name, engine);
  };
  const std::optional<zero::Loaded> loaded = zero::load_newest(
      state_->folder, {[&](const auto& reader) { state_->require_fit(reader); }, restore});
  if (!loaded) return {};
  for (const auto& [name, engine] : state_->engines) {
    publish_weights(engine.model, engine.model.parameters());
  }
  Context::current().random = loaded->reader->manifest().random;
  state_->damaged_paths = loaded->damaged_paths;
  state_->saved_step = -1;
  return loaded->checkpoint;
}

void Checkpoints::save(int64_t step, const UserState& user) {
  const std::string purpose = fmt::format("saving step {}", step);
  all_gather(purpose, "");  // throws inside a loop, before anything is touched
  if (step < 0) fail<InputError>("cannot save step {}; count steps from 0", step);
  wait();
  const CheckpointOptions& options = state_->options;
  const zero::Commit commit{state_->held_folder, step, world_size(), options.keep,
                            state_->kept_steps};
  const int64_t saved_step = std::exchange(state_->saved_step, -1);
  zero::Manifest manifest{step, Context::current().random, options.recipe};
  std::vector<zero::Source> sources;
  zero::together(purpose, [&] {
    for (const auto& [name, engine] : state_->engines) {
      manifest.engines[name] = capture_engine(name, engine, options.omit_frozen, sources);
    }
    if (rank() != 0) return "";
    capture_user_state(user, sources);
    if (saved_step < 0 || saved_step >= step) commit.clear_the_way(state_->damaged_paths);
    commit.begin();
    return "";
  });
  state_->damaged_paths.clear();
  state_->pending =
      std::make_unique<zero::Save>(commit, std::move(manifest), sources, options.background);
}

void Checkpoints::keep_step(int64_t step) { keep_steps({step}); }
void Checkpoints::keep_steps(const std::vector<int64_t>& steps) { state_->kept_steps = steps; }

void Checkpoints::wait() {
  if (!state_->pending) return;
  all_gather("waiting for a save", "");  // the same
  const std::unique_ptr<zero::Save> save = std::move(state_->pending);
  save->wait();
  state_->saved_step = save->step();
}

}  // namespace lockstep

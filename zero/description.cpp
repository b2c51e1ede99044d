// What an engine says of its layout at the start of a run.
#include "dist/world.hpp"
#include "zero/engine_state.hpp"
#include "zero/step/settings.hpp"

namespace lockstep::zero {
namespace {

struct StateBytes {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
};

// As they will be once every parameter that is trainable now has had a gradient.
StateBytes state_bytes(const EngineState& engine) {
  constexpr int64_t kFloat = element_size(DType::float32);
  StateBytes bytes;
  for (const Parameter* parameter : engine.model.parameters()) {
    const Weights& weights = parameter->weights();
    bytes.weights += weights.held.count * element_size(weights.working.dtype());
    if (!parameter->tensor().requires_grad() || parameter->group() == Parameter::kNoGroup) continue;
    bytes.gradients += parameter->shard().count * kFloat;
    if (weights.master) bytes.optimizer += weights.updated.count * kFloat;
    for (const auto& state : engine.optimizer.state_layout(*parameter)) {
      bytes.optimizer += optimizer_state_bytes(state.type, state.updated.count);
    }
  }
  return bytes;
}

std::string counted(int64_t count, const char* one, const char* many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string placed(const char* what, int64_t bytes, Offload offload) {
  constexpr const char* kPlaces[] = {"", " on the host", " on disk"};
  return fmt::format("{} of {}{}", format_bytes(bytes), what, kPlaces[static_cast<int>(offload)]);
}

int team_size_of(const EngineState& engine) {
  return team_size(engine.recipe, engine.model.layout(), engine.model.ranks(),
                   dist::World::current()->ranks_per_host);
}

std::vector<std::string> notes(const EngineState& engine) {
  const Layout& layout = engine.model.layout();
  const int ranks = engine.model.ranks();
  const Recipe& recipe = engine.recipe;
  std::vector<std::string> notes;
  if (layout.stage > 0 && ranks == 1 && layout.offload_params == Offload::none) {
    notes.push_back(fmt::format("stage {} saves nothing on one rank", layout.stage));
  }
  const bool to_host =
      layout.offload_optimizer == Offload::cpu || layout.offload_params == Offload::cpu ||
      layout.offload_gradients == Offload::cpu || layout.offload_activations == Offload::cpu;
  if (to_host && layout.device == Device::cpu) {
    notes.emplace_back("offload to the cpu saves nothing when the device is the cpu; disk would");
  }
  if (layout.offload_activations != Offload::none && engine.recomputed_modules == 0)
    notes.emplace_back("offload_activations moves only what recompute keeps; set recompute too");
  if (ranks == 1 && (recipe.presum > 1 || recipe.reduce_dtype != DType::float32)) {
    notes.emplace_back(
        "presum and reduce_dtype cut no traffic on one rank, but still set the bits");
  }
  const int64_t groups = (micro_batch_count(recipe) + recipe.presum - 1) / recipe.presum;
  if (layout.shard_group != 0 && layout.stage < 3)
    notes.emplace_back("shard_group has no effect below stage 3");
  const int team = team_size_of(engine);
  if (const int64_t busy = groups * team % ranks; busy != 0) {
    notes.push_back(fmt::format("{} of {} ranks have no micro-batch in the last round of a step",
                                ranks - busy, ranks));
  }
  return notes;
}

}  // namespace

std::string describe(const EngineState& engine) {
  const Layout& layout = engine.model.layout();
  const int ranks = engine.model.ranks();
  const Recipe& recipe = engine.recipe;
  const int64_t count = micro_batch_count(recipe);
  const int team = team_size_of(engine);
  const int64_t round = ranks / team * recipe.presum;
  const int64_t accumulated =
      (count / round * recipe.presum + std::min(count % round, recipe.presum)) / team;
  std::string text =
      fmt::format("{} on {} in {}, ZeRO stage {}; a step is {} of {}, accumulation {}\n",
                  counted(ranks, "rank", "ranks"), layout.device, recipe.precision, layout.stage,
                  counted(count, "micro-batch", "micro-batches"), recipe.micro_batch, accumulated);
  const StateBytes bytes = state_bytes(engine);
  text += fmt::format("a rank holds {}, {} and {}\n",
                      placed("weights", bytes.weights, layout.offload_params),
                      placed("gradients", bytes.gradients, layout.offload_gradients),
                      placed("optimizer state", bytes.optimizer, layout.offload_optimizer));
  if (team > 1) text += fmt::format("{} ranks share each presum group\n", team);
  if (layout.stage == 3 && engine.model.shard_group() < ranks) {
    text += fmt::format("each group of {} holds one copy of the weights\n",
                        counted(engine.model.shard_group(), "rank", "ranks"));
  }
  if (engine.recomputed_modules > 0) {
    const bool are_blocks = layout.recompute.modules.empty();
    text += counted(engine.recomputed_modules, are_blocks ? "block is" : "module is",
                    are_blocks ? "blocks are" : "modules are") +
            " recomputed\n";
  }
  for (const std::string& note : notes(engine)) text += "note: " + note + "\n";
  return text;
}

}  // namespace lockstep::zero

#include "zero/engine_state.hpp"

#include "autograd/tensor_impl.hpp"
#include "runtime/context.hpp"
#include "zero/coordinator.hpp"
#include "zero/scratch_file.hpp"

namespace lockstep::zero {
namespace {

void choose_places(EngineState& engine) {
  const Layout& layout = engine.layout;
  std::shared_ptr<ScratchFile> file;
  const auto place = [&](Offload offload) {
    if (offload == Offload::disk && !file) {
      file = layout.device == Device::meta ? std::make_shared<ScratchFile>()
                                           : std::make_shared<ScratchFile>(layout.offload_dir);
    }
    return Place{layout.device, offload, file};
  };
  engine.weight_place = place(layout.offload_params);
  engine.gradient_place = place(layout.offload_gradients);
  engine.optimizer_place = place(layout.offload_optimizer);
}

void require_same_on_all_ranks(const EngineState& engine, dist::World& world) {
  const Recipe& recipe = engine.recipe;
  uint64_t model = 0;
  for (const auto& [name, tensor] : engine.model.named_parameters()) {
    model = mix(model, std::hash<std::string>()(name + to_string(tensor.shape())));
    model = mix(model, tensor.requires_grad());
  }
  const std::vector<std::pair<const char*, std::string>> facts = {
      {"model", fmt::format("{:x}", model)},
      {"seed, or in the random numbers drawn so far",
       fmt::format("{:x}", engine.progress.random_key)},
      {"batch sizes",
       fmt::format("{}, {}, {}", recipe.global_batch, recipe.micro_batch, recipe.presum)},
      {"precision", fmt::format("{}, {}", recipe.precision, recipe.reduce_dtype)},
      {"clipping", fmt::format("{}", recipe.clip)},
      {"stage and device", fmt::format("{}, {}", engine.layout.stage, engine.layout.device)}};
  dist::Writer mine;
  for (const auto& [what, value] : facts) mine.put(value);
  const std::vector<std::string> all = world.meet("making an engine", mine.bytes());
  for (int rank = 1; rank < world.size(); ++rank) {
    dist::Reader first(all[0]);
    dist::Reader other(all[rank]);
    for (const auto& [what, value] : facts) {
      const auto expected = first.get<std::string>();
      const auto found = other.get<std::string>();
      if (expected == found) continue;
      fail<InputError>(
          "ranks 0 and {} differ in their {} ({} against {}); make the engine alike on all ranks",
          rank, what, expected, found);
    }
  }
}

}  // namespace

EngineState::EngineState(ModuleBase& model, Optimizer optimizer, const Recipe& recipe,
                         const Layout& layout)
    : model(model),
      optimizer(std::move(optimizer)),
      recipe(resolve(recipe)),
      layout(layout),
      rank(lockstep::rank()),
      ranks(world_size()),
      buffers(model.named_buffers()) {
  check(layout);
  recomputed_modules = apply_recompute(model, layout.recompute);
  choose_places(*this);
  // Drawn only at the end, so that a second try with another layout gets the same key.
  RandomState& random = Context::current().random;
  progress.random_key = RandomState(random).next_key();
  if (this->recipe.loss_scale) progress.loss_scale = this->recipe.loss_scale->initial;

  joined = &Coordinator::current();
  require_same_on_all_ranks(*this, joined->world());
  if (layout.device == Device::cuda) joined->world().connect_gpus();
  place_parameters(*this);
  for (const auto& [name, buffer] : buffers) {
    buffer.impl()->array = array_of(buffer.to(layout.device));
  }
  // Some may have had their first values from an earlier engine, which all had to keep serving.
  joined->world().meet("placing parameters");
  std::vector<Parameter*> all;
  for (const auto& parameter : parameters) all.push_back(parameter.get());
  publish(all);
  for (Parameter* parameter : all) joined->reducer().add(*parameter);
  joined->add(*this);
  random.next_key();
}

EngineState::~EngineState() {
  if (joined != nullptr) joined->remove(*this);
}

Coordinator& EngineState::coordinator() const {
  if (joined == nullptr) fail("this engine's job has ended; use an engine inside the job's body");
  return *joined;
}

bool EngineState::has_gradients() const {
  // From the back, since zero_grad() asks after each parameter that it clears from the front.
  return std::any_of(parameters.rbegin(), parameters.rend(),
                     [](const auto& parameter) { return static_cast<bool>(parameter->sum); });
}

void EngineState::require_whole_update() const {
  if (!is_half_updated) return;
  fail(
      "step {} threw when it had updated only some of the weights, so training cannot go on from "
      "them. Load a checkpoint, or start again",
      progress.steps + 1);
}

void require_unviewed(const std::vector<Parameter*>& parameters) {
  for (const Parameter* parameter : parameters) {
    if (!parameter->weights().gathered) continue;
    fail("'{}' cannot change while a View of it or of its block lives; drop views before the step",
         parameter->name);
  }
}

void EngineState::publish(const std::vector<Parameter*>& changed) const {
  require_unviewed(changed);
  std::vector<std::pair<const Partition*, Array>> wholes;
  for (const Parameter* parameter : changed) {
    ++array_of(parameter->tensor).storage->version;
    const Weights& weights = parameter->weights();
    if (ranks > 1 && (layout.stage == 1 || layout.stage == 2)) {
      wholes.emplace_back(&weights.partition, weights.working.borrow(weights.held));
    }
  }
  share_shards(wholes);
}

}  // namespace lockstep::zero

#include "zero/engine_state.hpp"

#include "runtime/context.hpp"
#include "zero/agreement.hpp"
#include "zero/comm/collectives.hpp"
#include "zero/step/coordinator.hpp"
#include "zero/step/settings.hpp"
#include "zero/storage/activation_store.hpp"

namespace lockstep::zero {
namespace {

const Layout& checked(const Layout& layout) {
  check(layout);
  return layout;
}

ShardedModel shard(ModuleBase& module, Optimizer& rules, const Recipe& recipe,
                   const Layout& layout) {
  Places places(layout);
  const std::shared_ptr<Coordinator> coordinator = Coordinator::current();
  // The key is drawn only at the end, so that a second try with another layout gets the same one.
  const uint64_t random_key = RandomState(Context::current().random).next_key();
  require_same_on_all_ranks(coordinator->world(), module, recipe, layout, random_key);
  if (layout.device == Device::cuda) coordinator->world().connect_gpus();
  return {module, rules, recipe, layout, std::move(places), coordinator->gatherer()};
}

// Returns the coordinator, which the engine may then join.
std::shared_ptr<Coordinator> publish_first_weights(const ShardedModel& model) {
  std::shared_ptr<Coordinator> coordinator = Coordinator::current();
  // Some may have had their first values from an earlier engine, which all had to keep serving.
  coordinator->world().barrier("placing parameters");
  publish_weights(model, model.parameters());
  return coordinator;
}

}  // namespace

EngineState::EngineState(ModuleBase& module, Optimizer rules, const Recipe& recipe,
                         const Layout& layout)
    : recipe(resolve(recipe)),
      recomputed_modules(apply_recompute(module, checked(layout).recompute)),
      model(shard(module, rules, this->recipe, layout)),
      optimizer(std::move(rules), model, recipe.optimizer_state),
      scaler(this->recipe.loss_scale),
      accumulation(model, scaler, publish_first_weights(model)),
      stepper(this->recipe, Context::current().random.next_key(), accumulation, optimizer, scaler),
      activation_store(offload_activations_to(model.places().activations())) {}

dist::World& EngineState::world() const { return accumulation.coordinator().world(); }

}  // namespace lockstep::zero

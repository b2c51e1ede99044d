#include "lockstep/zero/state.hpp"

#include <algorithm>

#include "lockstep/nn/optimizers/weight_average.hpp"
#include "runtime/fail.hpp"
#include "zero/engine_state.hpp"

namespace lockstep {
namespace {

/// A collective.
zero::Parameter& meet_at_state_of(zero::EngineState& engine, const Tensor& tensor,
                                  const char* verb) {
  for (zero::Parameter* parameter : engine.model.parameters()) {
    if (!parameter->tensor().is_same(tensor) || parameter->group() == zero::Parameter::kNoGroup) {
      continue;
    }
    engine.world().barrier(
        fmt::format("{} the optimizer's state of '{}'", verb, parameter->name()));
    engine.optimizer.require_whole_update(engine.stepper.position().steps + 1);
    return *parameter;
  }
  fail("this engine's optimizer does not hold the tensor; give one of its model's parameters");
}

}  // namespace

ParamState optimizer_state(Engine& engine, const Tensor& parameter) {
  zero::EngineState& state = engine.state();
  return state.optimizer.whole_state(meet_at_state_of(state, parameter, "reading"));
}

void set_optimizer_state(Engine& engine, const Tensor& parameter, const ParamState& state) {
  engine.state().optimizer.set_state(meet_at_state_of(engine.state(), parameter, "setting"), state);
}

void use_averaged_weights(Engine& engine, const std::function<void()>& body) {
  zero::EngineState& state = engine.state();
  const auto is_averaged = [](const ParamGroup& group) {
    return std::ranges::count(group.rule->state_names(), kWeightAverageState) > 0;
  };
  if (std::ranges::none_of(state.optimizer.groups(), is_averaged)) {
    fail("this engine keeps no average; pass its optimizer through with_weight_average()");
  }
  if (state.optimizer.shows_averages()) return body();
  state.optimizer.require_whole_update(engine.steps_taken() + 1);
  const auto swap = [&](const char* purpose) {
    state.world().barrier(purpose);
    state.optimizer.swap_averages();
  };
  constexpr const char* kLeaving = "leaving the averaged weights";
  swap("switching to the averaged weights");
  try {
    body();
  } catch (...) {
    try {
      swap(kLeaving);
    } catch (const Error&) {
      // The other ranks are elsewhere. The first error says why, and this engine steps no more.
    }
    throw;
  }
  swap(kLeaving);
}

}  // namespace lockstep

#include "zero/pass_router.hpp"

#include <utility>

#include "zero/batch_loop.hpp"
#include "zero/coordinator.hpp"
#include "zero/engine_state.hpp"

namespace lockstep::zero {
namespace {

std::vector<EngineState*> engines_of(const std::vector<Parameter*>& parameters) {
  std::vector<EngineState*> engines;
  for (Parameter* parameter : parameters) {
    if (parameter->group < 0) {
      fail(
          "the parameter '{}' now needs a gradient, but it is in no group of its engine's "
          "optimizer. Put it in one before making the engine; it may start frozen",
          parameter->name);
    }
    if (std::ranges::find(engines, &parameter->engine) == engines.end()) {
      engines.push_back(&parameter->engine);
    }
  }
  return engines;
}

}  // namespace

double PassRouter::begin_pass(const Tensor& loss, bool has_seed,
                              const std::vector<GradientSink*>& sinks) {
  reached_.clear();
  for (GradientSink* sink : sinks) reached_.push_back(static_cast<Parameter*>(sink));
  const std::vector<EngineState*> engines = engines_of(reached_);
  const Tensor logged = has_seed ? Tensor() : loss.detach();

  if (loop == nullptr) {
    route_ = Route::own_shard;
    loss_scale_ = engines.empty() ? 1 : engines[0]->progress.loss_scale;
    const bool has_value = logged.defined() && logged.device() != Device::meta;
    for (EngineState* engine : engines) engine->tally.loss += has_value ? logged.item() : 0;
  } else {
    pass_ = loop->begin_pass(logged, engines);
    weight_ = static_cast<float>(loop->weight());
    loss_scale_ = loop->loss_scale();
    route_ = weight_ == 0 ? Route::discard : loop->presum() > 1 ? Route::presum : Route::reducer;
  }
  if (route_ == Route::reducer) {
    collecting_.clear();
    std::set<int32_t> units;
    for (const Parameter* parameter : reached_) {
      ++collecting_[parameter->unit->id].missing;
      units.insert(parameter->unit->id);
    }
    coordinator_.reducer().begin_pass(pass_, units);
  }
  coordinator_.gatherer().set_going_backward(true);
  return loss_scale_;
}

void PassRouter::receive(Parameter& parameter, Array contribution) {
  if (contribution) contribution = contribution.flat();
  const int32_t unit = parameter.unit->id;
  if (route_ == Route::reducer) {
    Collecting& collecting = collecting_.at(unit);
    if (contribution) collecting.contributions.push_back({&parameter, std::move(contribution)});
    // With nobody to send to, a gradient is folded while it is still in the cache.
    if (--collecting.missing == 0 || coordinator_.world().size() == 1) {
      coordinator_.reducer().contribute(unit, std::exchange(collecting.contributions, {}), weight_);
    }
  } else if (contribution && route_ == Route::presum) {
    if (pass_ >= presums_.size()) presums_.resize(pass_ + 1);
    Presum& presum = presums_[pass_][unit][parameter.index];
    presum.parameter = &parameter;
    const Place place{contribution.device()};
    presum.sum.add({std::move(contribution), weight_}, place, parameter.weights().name);
  } else if (contribution && route_ == Route::own_shard) {
    std::vector<Term> terms(1);
    terms[0].values = contribution.flat(parameter.shard().begin, parameter.shard().count);
    contribution = {};
    parameter.accumulate(0, std::move(terms));
    parameter.close_accumulators(0, static_cast<float>(1 / loss_scale_));
  }
}

void PassRouter::send_presums() {
  Reducer& reducer = coordinator_.reducer();
  for (int pass = 0; pass < presums_.size(); ++pass) {
    std::set<int32_t> units;
    for (const auto& [unit, presums] : presums_[pass]) units.insert(unit);
    reducer.begin_pass(pass, units);
    for (auto& [unit, presums] : presums_[pass]) {
      std::vector<Contribution> contributions;
      for (auto& [index, presum] : presums) {
        presum.sum.settle();
        const Shelf& values = presum.sum.values();
        contributions.push_back({presum.parameter, values.borrow({0, values.count()})});
      }
      presums.clear();
      reducer.contribute(unit, std::move(contributions), 1);
    }
  }
  presums_.clear();
}

void PassRouter::end_pass() {
  coordinator_.gatherer().set_going_backward(false);
  coordinator_.gatherer().release_all();
}

void PassRouter::abandon_pass() noexcept {
  collecting_.clear();
  coordinator_.gatherer().set_going_backward(false);
  if (loop != nullptr) return loop->spoil();
  for (Parameter* parameter : reached_) parameter->engine.tally.interrupted = true;
}

void PassRouter::zero_grad(Parameter& parameter) {
  if (loop != nullptr) return loop->zero_grad(parameter);
  parameter.clear_gradient();
  Tally& tally = parameter.engine.tally;
  const bool is_blank = !tally.interrupted && tally.loss == 0 && tally.weight == 0;
  if (!is_blank && !parameter.engine.has_gradients()) tally = {.loops = tally.loops};
}

bool PassRouter::defer_running_average(const Tensor& buffer, const Tensor& value, double momentum) {
  if (loop != nullptr) loop->defer_running_average(buffer, value, momentum);
  return loop != nullptr;
}

}  // namespace lockstep::zero

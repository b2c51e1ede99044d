#include "zero/step/gradient_router.hpp"

#include <utility>

#include "zero/step/batch_loop.hpp"
#include "zero/step/coordinator.hpp"

namespace lockstep::zero {
namespace {

const ParameterSink& own_sink(const GradientSink* sink) {
  return *static_cast<const ParameterSink*>(sink);
}

std::vector<Accumulation*> engines_of(const std::vector<GradientSink*>& sinks) {
  std::vector<Accumulation*> engines;
  for (const GradientSink* each : sinks) {
    const ParameterSink& sink = own_sink(each);
    if (sink.parameter().group() == Parameter::kNoGroup) {
      fail(
          "the parameter '{}' now needs a gradient, but it is in no group of its engine's "
          "optimizer. Put it in one before making the engine; it may start frozen",
          sink.parameter().name());
    }
    if (std::ranges::find(engines, &sink.accumulation()) == engines.end()) {
      engines.push_back(&sink.accumulation());
    }
  }
  return engines;
}

double value_of(const Tensor& loss) {
  float value = 0;
  if (loss.defined()) array_of(loss.to(DType::float32).contiguous()).download_if_any(&value);
  return value;
}

}  // namespace

double GradientRouter::begin_pass(const Tensor& loss, bool has_seed,
                                  const std::vector<GradientSink*>& sinks) {
  reached_ = engines_of(sinks);
  const Tensor logged = has_seed ? Tensor() : loss.detach();

  if (loop_ == nullptr) {
    route_ = Route::own_shard;
    loss_scale_ = reached_.empty() ? 1 : reached_[0]->scaler().scale();
    for (Accumulation* engine : reached_) engine->add_loss(value_of(logged));
  } else {
    pass_ = loop_->begin_pass(logged, reached_);
    weight_ = static_cast<float>(loop_->weight());
    loss_scale_ = loop_->loss_scale();
    route_ = weight_ == 0 ? Route::discard : loop_->presum() > 1 ? Route::presum : Route::reducer;
  }
  if (route_ == Route::reducer) {
    collecting_.clear();
    std::set<int32_t> units;
    for (const GradientSink* sink : sinks) {
      const int32_t unit = own_sink(sink).parameter().unit();
      ++collecting_[unit].missing;
      units.insert(unit);
    }
    coordinator_.reducer().begin_pass(pass_, units);
  }
  coordinator_.gatherer().set_going_backward(true);
  return loss_scale_;
}

void GradientRouter::receive(Parameter& parameter, Array contribution) {
  if (contribution) contribution = contribution.flat();
  const int32_t unit = parameter.unit();
  if (route_ == Route::reducer) {
    Collecting& collecting = collecting_.at(unit);
    if (contribution) collecting.contributions.push_back({&parameter, std::move(contribution)});
    // With nobody to send to, a gradient is folded while it is still in the cache.
    if (--collecting.missing == 0 || coordinator_.world().size() == 1) {
      coordinator_.reducer().contribute(unit, std::exchange(collecting.contributions, {}), weight_);
    }
  } else if (contribution && route_ == Route::presum) {
    if (pass_ >= presums_.size()) presums_.resize(pass_ + 1);
    Presum& presum = presums_[pass_][unit][parameter.index_in_unit()];
    presum.parameter = &parameter;
    const Place place{contribution.device()};
    presum.sum.add(Terms{std::move(contribution), {weight_}}, place, parameter.weights().name);
  } else if (contribution && route_ == Route::own_shard) {
    std::vector<Terms> terms(1);
    terms[0].values = contribution.flat(parameter.shard().begin, parameter.shard().count);
    contribution = {};
    parameter.gradient().accumulate(0, std::move(terms));
    parameter.gradient().close_accumulators(0, static_cast<float>(1 / loss_scale_));
  }
}

void GradientRouter::send_presums() {
  Reducer& reducer = coordinator_.reducer();
  for (int pass = 0; pass < presums_.size(); ++pass) {
    std::set<int32_t> units;
    for (const auto& [unit, presums] : presums_[pass]) units.insert(unit);
    reducer.begin_pass(pass, units);
    for (auto& [unit, presums] : presums_[pass]) {
      std::vector<Contribution> contributions;
      for (auto& [index, presum] : presums) {
        presum.sum.apply_pending_factor();
        const StateBuffer& values = presum.sum.values();
        contributions.push_back({presum.parameter, values.borrow({0, values.count()})});
      }
      presums.clear();
      reducer.contribute(unit, std::move(contributions), 1);
    }
  }
  presums_.clear();
}

void GradientRouter::end_pass() {
  coordinator_.gatherer().set_going_backward(false);
  coordinator_.gatherer().release_all();
}

void GradientRouter::abandon_pass() noexcept {
  collecting_.clear();
  coordinator_.gatherer().set_going_backward(false);
  if (loop_ != nullptr) return loop_->spoil();
  for (Accumulation* engine : reached_) engine->interrupt();
}

void GradientRouter::zero_grad(const ParameterSink& sink) {
  if (loop_ != nullptr) return loop_->zero_grad(sink.parameter());
  sink.accumulation().zero_grad(sink.parameter());
}

bool GradientRouter::defer_running_average(const Tensor& buffer, const Tensor& value,
                                           double momentum) {
  if (loop_ != nullptr) loop_->defer_running_average(buffer, value, momentum);
  return loop_ != nullptr;
}

}  // namespace lockstep::zero

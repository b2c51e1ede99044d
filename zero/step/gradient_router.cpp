#include "zero/step/gradient_router.hpp"

#include <cmath>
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

// A pass has one scale, which must suit every engine that it reaches.
double scale_for(const std::vector<Accumulation*>& engines, double otherwise) {
  double scale = INFINITY;
  for (const Accumulation* engine : engines) {
    if (engine->scaler().is_used()) scale = std::min(scale, engine->scaler().scale());
  }
  return std::isinf(scale) ? otherwise : scale;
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
    loss_scale_ = scale_for(reached_, 1);
    for (Accumulation* engine : reached_)
      engine->add_pass_outside_loop(value_of(logged), loss_scale_);
  } else {
    loss_scale_ = scale_for(reached_, loop_->loss_scale());
    pass_ = loop_->begin_pass(logged, loss_scale_, reached_);
    weight_ = static_cast<float>(loop_->weight());
    reducer_ = loop_->team_size() > 1 ? &coordinator_.team_reducer() : &coordinator_.reducer();
    route_ = loop_->presum() > 1 && loop_->team_size() == 1 ? Route::presum : Route::reducer;
    // A static schedule has its messages even where they count for nothing.
    if (weight_ == 0 && !coordinator_.is_static()) route_ = Route::discard;
  }
  if (route_ == Route::reducer) {
    collecting_.clear();
    std::set<int32_t> units;
    for (const GradientSink* sink : sinks) {
      const int32_t unit = own_sink(sink).parameter().unit();
      ++collecting_[unit].missing;
      units.insert(unit);
    }
    reducer_->begin_pass(pass_, units);
  }
  coordinator_.gatherer().set_going_backward(true);
  return loss_scale_;
}

float GradientRouter::factor_for(const Accumulation& engine) const {
  return static_cast<float>(weight_ * (engine.scale_in_loop(loop_->loss_scale()) / loss_scale_));
}

void GradientRouter::receive(const ParameterSink& sink, Array contribution) {
  Parameter& parameter = sink.parameter();
  if (contribution) contribution = contribution.flat();
  const int32_t unit = parameter.unit();
  if (route_ == Route::reducer) {
    Collecting& collecting = collecting_.at(unit);
    if (contribution) collecting.contributions.push_back({&parameter, std::move(contribution)});
    // With nobody to send to, a gradient is folded while it is still in the cache.
    if (--collecting.missing == 0 || coordinator_.world().size() == 1) {
      reducer_->contribute(unit, std::exchange(collecting.contributions, {}),
                           factor_for(sink.accumulation()));
    }
  } else if (contribution && route_ == Route::presum) {
    std::vector<Terms> terms(1);
    terms[0] = {std::move(contribution), {factor_for(sink.accumulation())}};
    coordinator_.presums().add(parameter, pass_, std::move(terms));
  } else if (contribution && route_ == Route::own_shard) {
    std::vector<Terms> terms(1);
    terms[0].values = contribution.flat(parameter.shard().begin, parameter.shard().count);
    contribution = {};
    parameter.gradient().accumulate(0, std::move(terms));
    parameter.gradient().close_accumulators(0, static_cast<float>(1 / loss_scale_));
  }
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

void GradientRouter::record_metric(const std::string& name, const Tensor& value) {
  if (loop_ != nullptr) loop_->record_metric(name, value);
}

}  // namespace lockstep::zero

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

float power_of_two_from(double value) {
  constexpr int kLargestExponent = 126;
  int exponent = 0;
  if (std::frexp(value, &exponent) == 0.5) --exponent;
  return std::ldexp(1.F, std::clamp(exponent, -kLargestExponent, kLargestExponent));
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
      coordinator_.reducer().contribute(unit, std::exchange(collecting.contributions, {}),
                                        factor_for(sink.accumulation()));
    }
  } else if (contribution && route_ == Route::presum) {
    if (pass_ >= presums_.size()) presums_.resize(pass_ + 1);
    Presum& presum = presums_[pass_][unit][parameter.index_in_unit()];
    presum.parameter = &parameter;
    const Place place{contribution.device()};
    const float factor = factor_for(sink.accumulation());
    presum.total_factor += factor;
    presum.sum.add(Terms{std::move(contribution), {factor}}, place, parameter.weights().name);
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
      // In fp16 a mean travels, which fits wherever its terms did. A power of two divides exactly.
      double total = 0;
      for (const auto& [index, presum] : presums) total = std::max(total, presum.total_factor);
      const DType dtype = presums.begin()->second.parameter->gradient().reduce_dtype();
      const float divisor = dtype == DType::float16 ? power_of_two_from(total) : 1;

      std::vector<Contribution> contributions;
      for (auto& [index, presum] : presums) {
        presum.sum.scale(1 / divisor);
        presum.sum.apply_pending_factor();
        const StateBuffer& values = presum.sum.values();
        contributions.push_back({presum.parameter, values.borrow({0, values.count()})});
      }
      presums.clear();
      reducer.contribute(unit, std::move(contributions), divisor);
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

void GradientRouter::record_metric(const std::string& name, const Tensor& value) {
  if (loop_ != nullptr) loop_->record_metric(name, value);
}

}  // namespace lockstep::zero

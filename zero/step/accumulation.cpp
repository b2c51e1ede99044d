#include "zero/step/accumulation.hpp"

#include "zero/step/coordinator.hpp"
#include "zero/step/micro_batch_record.hpp"

namespace lockstep::zero {

Accumulation::Accumulation(const ShardedModel& model, LossScaler& scaler,
                           const std::shared_ptr<Coordinator>& coordinator)
    : model_(model), scaler_(scaler), coordinator_(coordinator) {
  for (Parameter* parameter : model.parameters()) sinks_.emplace_back(*parameter, *this);
  engine_id_ = coordinator->add(*this);
}

Accumulation::~Accumulation() {
  if (const auto coordinator = coordinator_.lock()) coordinator->remove(*this);
}

Coordinator& Accumulation::coordinator() const {
  const auto coordinator = coordinator_.lock();
  if (!coordinator) fail("this engine's job has ended; use an engine inside the job's body");
  return *coordinator;
}

void Accumulation::add_pass_outside_loop(double loss, double scale) {
  totals_.loss += loss;
  totals_.applied_scale = std::max(totals_.applied_scale, scale);
}

// A loop that left nothing behind may simply be run again.
void Accumulation::begin_own_loop() {
  if (loops_ == 0 && !model_.has_gradients()) totals_.is_interrupted = false;
}

void Accumulation::close_loop(const std::vector<MicroBatchRecord>& records,
                              const FirstPasses& first_passes, double owners_scale) {
  const double weight = total_weight(records);
  if (weight == 0) return;
  const double loss_scale = scale_in_loop(owners_scale);
  int first_logged_pass = INT32_MAX;
  bool keeps_older = false;
  bool is_reached = false;
  for (Parameter* parameter : model_.parameters()) {
    ShardedGradient& gradient = parameter->gradient();
    const auto cleared = first_passes.find(parameter->id());
    const int first_pass = cleared == first_passes.end() ? 0 : cleared->second;
    if (cleared != first_passes.end()) gradient.clear();
    keeps_older |= static_cast<bool>(gradient);
    if (gradient.has_accumulators()) {
      is_reached = true;
      first_logged_pass = std::min(first_logged_pass, first_pass);
    }
    gradient.close_accumulators(first_pass, static_cast<float>(1 / (weight * loss_scale)));
  }
  if (!keeps_older) totals_ = {.is_interrupted = totals_.is_interrupted};
  if (!is_reached) return;
  totals_.loss += weighted_losses(records, engine_id_, first_logged_pass) / weight;
  totals_.weight += weight;
  totals_.applied_scale = std::max(totals_.applied_scale, largest_scale(records, engine_id_));
}

void Accumulation::require_uninterrupted() const {
  if (!totals_.is_interrupted) return;
  fail(
      "the gradients are incomplete: a backward pass threw, or the loop over micro-batches was "
      "left early. Call zero_grad() and compute them again");
}

void Accumulation::zero_grad(Parameter& parameter) {
  parameter.gradient().clear();
  const bool is_blank = !totals_.is_interrupted && totals_.loss == 0 && totals_.weight == 0;
  if (!is_blank && !model_.has_gradients()) totals_ = {};
}

void Accumulation::restart(int64_t loops) {
  totals_ = {};
  loops_ = loops;
}

}  // namespace lockstep::zero

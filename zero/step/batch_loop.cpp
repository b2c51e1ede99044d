#include "zero/step/batch_loop.hpp"

#include <cmath>

#include "dist/launch/restarts.hpp"
#include "runtime/context.hpp"
#include "zero/step/coordinator.hpp"
#include "zero/step/settings.hpp"

namespace lockstep::zero {

std::unique_ptr<BatchLoop> BatchLoop::for_training(Accumulation& engine, const Recipe& recipe,
                                                   const TrainingPosition& position) {
  const Batch batch{
      .is_training = true,
      .step = position.steps,
      .first_sample = position.steps * recipe.global_batch,
      .samples = recipe.global_batch,
      .micro_batch = recipe.micro_batch,
      .presum = recipe.presum,
      .team_size = zero::team_size(recipe, engine.model().layout(), engine.model().ranks(),
                                   engine.coordinator().world().ranks_per_host),
      .random_key = mix(mix(position.random_key, position.steps), engine.loops())};
  return std::unique_ptr<BatchLoop>(new BatchLoop(engine, batch));
}

std::unique_ptr<BatchLoop> BatchLoop::for_evaluation(Accumulation& engine, const Recipe& recipe,
                                                     const TrainingPosition& position,
                                                     int64_t samples) {
  const Batch batch{.is_training = false,
                    .step = position.steps,
                    .first_sample = 0,
                    .samples = samples,
                    .micro_batch = recipe.micro_batch,
                    .presum = 1,
                    .team_size = 1,
                    .random_key = ~position.random_key};
  return std::unique_ptr<BatchLoop>(new BatchLoop(engine, batch));
}

BatchLoop::BatchLoop(Accumulation& engine, const Batch& batch)
    : engine_(engine),
      batch_(batch),
      ranks_(engine.model().ranks()),
      count_((batch.samples + batch.micro_batch - 1) / batch.micro_batch),
      pending_(engine.model().layout().device,
               std::min(count_, (count_ / (presum() * teams()) + 1) * presum() / team_size())) {}

// Left early, by break or by an exception. What was summed so far depends on the layout, so it
// goes.
BatchLoop::~BatchLoop() {
  if (stage_ != Stage::running || engine_.job_has_ended()) return;
  leave_rank_as_it_was();
  Coordinator& coordinator = engine_.coordinator();
  coordinator.abandon_loop();
  for (Accumulation* engine : coordinator.engines()) {
    for (Parameter* parameter : engine->model().parameters()) {
      parameter->gradient().discard_accumulators();
    }
  }
  if (batch_.is_training) engine_.interrupt();
  if (ranks_ > 1) coordinator.world().break_off();
}

std::string BatchLoop::purpose(const char* verb) const {
  if (!batch_.is_training)
    return fmt::format("{} an evaluation of {} samples", verb, batch_.samples);
  return fmt::format("{} the micro-batches of step {} of engine {}", verb, batch_.step + 1,
                     engine_.engine_id());
}

void BatchLoop::begin() {
  if (stage_ != Stage::waiting) fail("micro_batches() gives one loop; call it again for another");
  Coordinator& coordinator = engine_.coordinator();
  coordinator.world().barrier(purpose("starting"));
  Context& context = Context::current();
  buffers_ = BufferWatch(coordinator.engines());
  outer_random_ = context.random;
  outer_device_ = context.default_device;
  context.default_device = engine_.model().layout().device;
  coordinator.router().follow(this);
  coordinator.world().collectives_forbidden = true;
  stage_ = Stage::running;
  coordinator.begin_loop(team_size(), batch_.is_training ? engine_.static_schedule() : nullptr);
  const int rank = coordinator.world().rank();
  if (batch_.is_training) engine_.begin_own_loop();
  if (batch_.is_training && rank == 0 && holds_values(context.default_device))
    dist::report_step(batch_.step + 1);
  enter(rank / team_size() * presum() + rank % team_size());
}

void BatchLoop::enter(int64_t index) {
  if (index >= count_) return finish();
  index_ = index;
  weight_ = 1;
  cleared_.clear();
  records_.emplace_back();
  const MicroBatch micro = current();
  Context::current().random = {batch_.random_key, 0, index, micro.first_sample, micro.size};
  Coordinator& coordinator = engine_.coordinator();
  if (index % presum() < team_size()) coordinator.reducer().begin_round(index / presum() / teams());
  if (team_size() > 1) coordinator.team_reducer().begin_round(std::ssize(records_) - 1);
}

MicroBatch BatchLoop::current() {
  const int64_t offset = index_ * batch_.micro_batch;
  return {batch_.step, index_, batch_.first_sample + offset,
          std::min(batch_.micro_batch, batch_.samples - offset), &weight_};
}

void BatchLoop::advance() {
  if (spoilt_) {
    fail(
        "a backward pass of micro-batch {} threw halfway, so its gradients are incomplete; let "
        "the error leave the loop",
        index_);
  }
  check_weight();
  for (const auto& [id, passes] : cleared_) {
    records_.back().cleared.push_back({id.first, id.second, passes});
  }
  const int64_t group = index_ / presum();
  const int64_t next = index_ + team_size();
  if (next / presum() == group && next < count_) return enter(next);
  Coordinator& coordinator = engine_.coordinator();
  if (team_size() > 1) coordinator.team_reducer().wait_for_round(std::ssize(records_));
  coordinator.presums().send(coordinator.reducer());
  enter((group + teams()) * presum() + index_ % team_size());
}

PendingValues::Handle BatchLoop::keep(const Tensor& values) {
  return values.defined() ? pending_.add(std::ssize(records_) - 1, values)
                          : PendingValues::Handle();
}

void BatchLoop::check_weight() {
  MicroBatchRecord& record = records_.back();
  if (!(weight_ >= 0) || !std::isfinite(static_cast<float>(weight_))) {
    fail("micro-batch {} has the weight {}; it must be finite and not negative", index_, weight_);
  }
  if (batch_.is_training && !record.losses.empty() && weight_ != record.weight) {
    fail("the weight of micro-batch {} changed after backward; call set_weight before", index_);
  }
  record.weight = weight_;
}

void BatchLoop::finish() {
  Coordinator& coordinator = engine_.coordinator();
  dist::Writer mine;
  mine.put(buffers_.changed());
  for (const MicroBatchRecord& record : records_) record.write(mine, pending_);
  coordinator.end_rounds();
  leave_rank_as_it_was();
  const std::vector<std::string> all =
      coordinator.world().all_gather(purpose("ending"), mine.bytes());
  coordinator.end_loop();

  std::vector<dist::Reader> readers(all.begin(), all.end());
  for (dist::Reader& reader : readers) {
    const auto buffer = reader.get<std::string>();
    if (!buffer.empty()) report_changed_buffer(buffer, ranks_);
  }
  records_.clear();
  for (int64_t index = 0; index < count_; ++index) {
    records_.push_back(MicroBatchRecord::read(readers[rank_of(index)]));
  }
  if (batch_.is_training) {
    try {
      const Accumulation::FirstPasses first_passes = agreed_clearing(records_);
      for (Accumulation* engine : coordinator.engines()) {
        engine->close_loop(records_, first_passes, loss_scale());
      }
    } catch (...) {
      for (Accumulation* engine : coordinator.engines()) engine->interrupt();
      throw;
    }
    engine_.end_own_loop();
  }
  engine_.set_metrics(mean_metrics(records_));
  apply_running_averages(records_, coordinator.engines());
  stage_ = Stage::done;
}

void BatchLoop::leave_rank_as_it_was() {
  Context& context = Context::current();
  context.random = outer_random_;
  context.default_device = outer_device_;
  engine_.coordinator().router().follow(nullptr);
  engine_.coordinator().world().collectives_forbidden = false;
}

int BatchLoop::begin_pass(const Tensor& loss, double scale,
                          const std::vector<Accumulation*>& engines) {
  if (!batch_.is_training && !engines.empty()) {
    fail("backward inside evaluate() would change the training; use grad() there");
  }
  if (!batch_.is_training) return 0;
  check_weight();
  auto& losses = records_.back().losses;
  losses.push_back({.pending = keep(loss), .scale = scale});
  for (const Accumulation* engine : engines) losses.back().engines.push_back(engine->engine_id());
  return static_cast<int>(losses.size()) - 1;
}

void BatchLoop::record_measure(const Tensor& value) {
  if (value.numel() != 1) {
    fail("evaluate needs a scalar for each micro-batch, not the shape {}; return its mean",
         value.shape());
  }
  records_.back().losses.push_back({keep(value)});
}

void BatchLoop::record_metric(const std::string& name, const Tensor& value) {
  records_.back().metrics.push_back({name, keep(value)});
}

void BatchLoop::zero_grad(const Parameter& parameter) {
  if (!batch_.is_training)
    fail("zero_grad inside evaluate() would change the training; call it outside");
  cleared_[parameter.id()] = static_cast<int32_t>(records_.back().losses.size());
}

void BatchLoop::defer_running_average(const Tensor& buffer, const Tensor& value, double momentum) {
  for (const Accumulation* engine : engine_.coordinator().engines()) {
    const std::vector<NamedTensor>& buffers = engine->model().buffers();
    for (int32_t index = 0; index < buffers.size(); ++index) {
      if (!buffers[index].tensor.is_same(buffer) || buffers_.is_substituted(buffer)) continue;
      records_.back().running_averages.push_back(
          {engine->engine_id(), index, momentum, keep(value)});
      return;
    }
  }
  fail(
      "the running statistics of '{}' belong to no engine, so each rank would get its own. Put "
      "that module in eval mode, or give its model an engine",
      Context::current().label.module);
}

}  // namespace lockstep::zero

#include "zero/batch_loop.hpp"

#include <cmath>

#include "runtime/context.hpp"
#include "zero/coordinator.hpp"

namespace lockstep::zero {

std::unique_ptr<BatchLoop> BatchLoop::for_training(EngineState& engine) {
  const Progress& progress = engine.progress;
  const int64_t samples = engine.recipe.global_batch;
  const uint64_t key = mix(mix(progress.random_key, progress.steps), engine.tally.loops);
  return std::unique_ptr<BatchLoop>(
      new BatchLoop(engine, true, progress.steps * samples, samples, key));
}

std::unique_ptr<BatchLoop> BatchLoop::for_evaluation(EngineState& engine, int64_t samples) {
  return std::unique_ptr<BatchLoop>(
      new BatchLoop(engine, false, 0, samples, ~engine.progress.random_key));
}

BatchLoop::BatchLoop(EngineState& engine, bool training, int64_t first_sample, int64_t samples,
                     uint64_t random_key)
    : engine_(engine),
      training_(training),
      first_sample_(first_sample),
      samples_(samples),
      random_key_(random_key),
      count_((samples + engine.recipe.micro_batch - 1) / engine.recipe.micro_batch),
      presum_(training ? engine.recipe.presum : 1),
      pending_(engine.layout.device,
               std::min(count_, (count_ / (presum_ * engine.ranks) + 1) * presum_)) {}

// Left early, by break or by an exception. What was summed so far depends on the layout, so it
// goes.
BatchLoop::~BatchLoop() {
  if (stage_ != Stage::running || engine_.joined == nullptr) return;
  leave_rank_as_it_was();
  Coordinator& coordinator = *engine_.joined;
  coordinator.router().discard_presums();
  coordinator.reducer().reset();
  for (EngineState* engine : coordinator.engines()) {
    for (const auto& parameter : engine->parameters) parameter->accumulators.clear();
  }
  if (training_) engine_.tally.interrupted = true;
  if (engine_.ranks > 1) coordinator.world().break_off();
}

std::string BatchLoop::purpose(const char* verb) const {
  if (!training_) return fmt::format("{} an evaluation of {} samples", verb, samples_);
  return fmt::format("{} the micro-batches of step {} of engine {}", verb,
                     engine_.progress.steps + 1, engine_.id);
}

void BatchLoop::begin() {
  if (stage_ != Stage::waiting) fail("micro_batches() gives one loop; call it again for another");
  Coordinator& coordinator = engine_.coordinator();
  coordinator.world().meet(purpose("starting"));
  Context& context = Context::current();
  outer_random_ = context.random;
  outer_device_ = context.default_device;
  context.default_device = engine_.layout.device;
  coordinator.router().loop = this;
  coordinator.world().meetings_forbidden = true;
  stage_ = Stage::running;
  // A loop that left nothing behind may simply be run again.
  if (training_ && engine_.tally.loops == 0 && !engine_.has_gradients()) {
    engine_.tally.interrupted = false;
  }
  enter(engine_.rank * presum_);
}

void BatchLoop::enter(int64_t index) {
  if (index >= count_) return finish();
  index_ = index;
  weight_ = 1;
  cleared_.clear();
  records_.emplace_back();
  const MicroBatch micro = current();
  Context::current().random = {random_key_, 0, index, micro.first_sample, micro.size};
  if (index % presum_ == 0) {
    engine_.coordinator().reducer().begin_round(index / presum_ / engine_.ranks);
  }
}

MicroBatch BatchLoop::current() {
  const int64_t offset = index_ * engine_.recipe.micro_batch;
  return {engine_.progress.steps, index_, first_sample_ + offset,
          std::min(engine_.recipe.micro_batch, samples_ - offset), &weight_};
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
  const int64_t next = index_ + 1;
  if (next % presum_ != 0 && next < count_) return enter(next);
  engine_.coordinator().router().send_presums();
  enter(next + (engine_.ranks - 1) * presum_);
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
  if (training_ && !record.losses.empty() && weight_ != record.weight) {
    fail("the weight of micro-batch {} changed after backward; call set_weight before", index_);
  }
  record.weight = weight_;
}

void BatchLoop::finish() {
  Coordinator& coordinator = engine_.coordinator();
  dist::Writer mine;
  for (const MicroBatchRecord& record : records_) record.write(mine, pending_);
  coordinator.reducer().end_rounds();
  leave_rank_as_it_was();
  const std::vector<std::string> all = coordinator.world().meet(purpose("ending"), mine.bytes());
  coordinator.reducer().reset();

  std::vector<dist::Reader> readers(all.begin(), all.end());
  records_.clear();
  for (int64_t index = 0; index < count_; ++index) {
    records_.push_back(MicroBatchRecord::read(readers[rank_of(index)]));
  }
  if (training_) {
    try {
      close_accounts(records_, coordinator.engines(), loss_scale());
    } catch (...) {
      for (EngineState* engine : coordinator.engines()) engine->tally.interrupted = true;
      throw;
    }
    ++engine_.tally.loops;
  }
  apply_running_averages(records_, coordinator.engines());
  stage_ = Stage::done;
}

void BatchLoop::leave_rank_as_it_was() {
  Context& context = Context::current();
  context.random = outer_random_;
  context.default_device = outer_device_;
  engine_.joined->router().loop = nullptr;
  engine_.joined->world().meetings_forbidden = false;
}

int BatchLoop::begin_pass(const Tensor& loss, const std::vector<EngineState*>& engines) {
  if (!training_ && !engines.empty()) {
    fail("backward inside evaluate() would change the training; use grad() there");
  }
  if (!training_) return 0;
  check_weight();
  auto& losses = records_.back().losses;
  losses.push_back({keep(loss)});
  for (const EngineState* engine : engines) losses.back().engines.push_back(engine->id);
  return static_cast<int>(losses.size()) - 1;
}

void BatchLoop::record_measure(const Tensor& value) {
  if (value.numel() != 1) {
    fail("evaluate needs a scalar for each micro-batch, not the shape {}; return its mean",
         value.shape());
  }
  records_.back().losses.push_back({keep(value)});
}

void BatchLoop::zero_grad(const Parameter& parameter) {
  if (!training_) fail("zero_grad inside evaluate() would change the training; call it outside");
  cleared_[{parameter.unit->id, parameter.index}] =
      static_cast<int32_t>(records_.back().losses.size());
}

void BatchLoop::defer_running_average(const Tensor& buffer, const Tensor& value, double momentum) {
  for (const EngineState* engine : engine_.coordinator().engines()) {
    for (int32_t index = 0; index < engine->buffers.size(); ++index) {
      if (!engine->buffers[index].tensor.is_same(buffer)) continue;
      records_.back().running_averages.push_back({engine->id, index, momentum, keep(value)});
      return;
    }
  }
  fail(
      "the running statistics of '{}' belong to no engine, so each rank would get its own. Put "
      "that module in eval mode, or give its model an engine",
      Context::current().label.module);
}

}  // namespace lockstep::zero

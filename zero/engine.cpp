#include "lockstep/zero/engine.hpp"

#include "lockstep/autograd/grad.hpp"
#include "nn/eval_mode.hpp"
#include "zero/engine_state.hpp"
#include "zero/step/batch_loop.hpp"
#include "zero/step/settings.hpp"

namespace lockstep {

MicroBatches::MicroBatches(std::unique_ptr<zero::BatchLoop> loop) : loop_(std::move(loop)) {}
MicroBatches::~MicroBatches() = default;

MicroBatches::Iterator MicroBatches::begin() {
  loop_->begin();
  return {loop_.get()};
}

MicroBatch MicroBatches::Iterator::operator*() const { return loop->current(); }
bool MicroBatches::Iterator::operator!=(End) const { return !loop->done(); }

MicroBatches::Iterator& MicroBatches::Iterator::operator++() {
  loop->advance();
  return *this;
}

Engine::Engine(ModuleBase& model, Optimizer optimizer, const Recipe& recipe, const Layout& layout)
    : state_(std::make_unique<zero::EngineState>(model, std::move(optimizer), recipe, layout)) {}

Engine::~Engine() = default;

MicroBatches Engine::micro_batches() {
  return MicroBatches(zero::BatchLoop::for_training(state_->accumulation, state_->recipe,
                                                    state_->stepper.position()));
}

StepResult Engine::step() { return state_->stepper.step(); }

void Engine::zero_grad() {
  for (const zero::Parameter* parameter : state_->model.parameters())
    parameter->tensor().zero_grad();
}

std::map<std::string, double> Engine::metrics() const { return state_->accumulation.metrics(); }

double Engine::evaluate(int64_t samples, const std::function<Tensor(const MicroBatch&)>& measure) {
  if (samples < 1) fail("evaluate needs at least one sample, not {}", samples);
  const EvalMode eval_mode(state_->model.module());
  const NoGrad no_grad;
  const auto loop = zero::BatchLoop::for_evaluation(state_->accumulation, state_->recipe,
                                                    state_->stepper.position(), samples);
  for (loop->begin(); !loop->done(); loop->advance()) {
    loop->record_measure(measure(loop->current()));
  }
  return zero::weighted_mean(loop->records());
}

int Engine::busy_ranks() const {
  const Recipe& recipe = state_->recipe;
  const int64_t groups = (zero::micro_batch_count(recipe) + recipe.presum - 1) / recipe.presum;
  const int team = zero::team_size(recipe, state_->model.layout(), world_size(), ranks_per_host());
  return static_cast<int>(std::min<int64_t>(groups * team, world_size()));
}

int64_t Engine::steps_taken() const { return state_->stepper.position().steps; }
std::vector<ParamGroup>& Engine::param_groups() { return state_->optimizer.groups(); }
std::string Engine::weights_hash() { return zero::weights_hash(state_->model, state_->world()); }
std::string Engine::describe() const { return zero::describe(*state_); }

}  // namespace lockstep

#include "zero/step/stepper.hpp"

#include <cmath>

#include "autograd/tape/generations.hpp"
#include "zero/step/coordinator.hpp"
#include "zero/step/gradient_norm.hpp"

namespace lockstep::zero {

dist::World& Stepper::world() const { return accumulation_.coordinator().world(); }

// Outside a loop each rank keeps its own shard of what it computed, so all must compute the same.
void Stepper::require_agreement(const std::vector<Parameter*>& trained) const {
  dist::Writer mine;
  mine.put(accumulation_.loss()).put(trained.size());
  for (const ParamGroup& group : optimizer_.groups()) mine.put(group.lr);
  const auto all = world().all_gather(
      fmt::format("taking step {} of engine {}", position_.steps + 1, accumulation_.engine_id()),
      mine.bytes());
  for (int rank = 1; rank < world().size(); ++rank) {
    if (all[rank] == all[0]) continue;
    fail<JobError>(
        "ranks 0 and {} differ in their losses, gradients or rates at step {}. Outside "
        "the loop over micro-batches, all ranks must compute the same",
        rank, position_.steps + 1);
  }
}

std::string Stepper::explain_non_finite(const std::vector<Parameter*>& trained) const {
  // Halves the list until one is left, the first whose gradient is not finite.
  auto first = trained.begin();
  for (auto count = trained.end() - first; count > 1;) {
    const auto half = count / 2;
    const bool is_finite = std::isfinite(
        gradient_norm(world(), {first, first + half}, "looking for a non-finite gradient"));
    if (is_finite) first += half;
    count = is_finite ? count - half : half;
  }
  std::string reason = fmt::format("the gradient of '{}' is not finite", (*first)->name());
  if (std::isfinite(accumulation_.loss())) return reason;
  if (recipe_.precision != DType::float16) return reason + ", and neither is the loss";
  return reason +
         ", because the forward pass overflowed fp16, which no loss scale can cure; use bf16";
}

// An engine that has no scale of its own borrowed one.
void Stepper::lower_loss_scale(bool is_curable) {
  const double applied = accumulation_.applied_scale();
  if (scaler_.is_used()) return scaler_.after_overflow(is_curable, applied);
  for (const Accumulation* engine : accumulation_.coordinator().engines()) {
    if (engine->scaler().scale() == applied) engine->scaler().after_overflow(is_curable, applied);
  }
}

void Stepper::update(const std::vector<Parameter*>& trained, double schedule_factor, double norm) {
  const double clip = recipe_.clip;
  const auto clip_factor = static_cast<float>(clip > 0 ? std::min(1.0, clip / (norm + 1e-6)) : 1);
  try {
    optimizer_.update(trained, schedule_factor, clip_factor);
  } catch (...) {
    if (world().size() > 1) world().break_off();
    throw;
  }
}

StepResult Stepper::step() {
  const int64_t step = position_.steps + 1;
  optimizer_.require_whole_update(step);
  accumulation_.require_uninterrupted();
  const std::vector<Parameter*> trained = accumulation_.model().parameters_with_gradients();
  require_agreement(trained);

  const int64_t scheduled = step - (recipe_.schedule_counts_skipped ? 0 : position_.skipped_steps);
  const double schedule_factor = recipe_.schedule ? recipe_.schedule(scheduled) : 1;
  StepResult result{.step = step, .lr = optimizer_.groups()[0].lr * schedule_factor};
  if (trained.empty()) {
    result.skipped = accumulation_.loops() > 0
                         ? "no micro-batch had both targets and a gradient for these parameters"
                         : "no backward pass has reached these parameters";
  } else {
    result.loss = accumulation_.loss();
    result.weight = accumulation_.weight();
    result.grad_norm = gradient_norm(world(), trained, "measuring the norm");
    const bool overflowed = !std::isfinite(result.grad_norm);
    if (overflowed) {
      result.skipped = explain_non_finite(trained);
      for (Parameter* parameter : trained) parameter->gradient().clear();
      lower_loss_scale(std::isfinite(result.loss));
    } else {
      update(trained, schedule_factor, result.grad_norm);
      scaler_.after_clean_step();
    }
    position_.skipped_in_a_row = overflowed ? position_.skipped_in_a_row + 1 : 0;
  }
  position_.steps = step;
  if (!result.skipped.empty()) ++position_.skipped_steps;
  accumulation_.restart();
  end_generation();
  if (!trained.empty() &&
      position_.skipped_in_a_row >= std::max<int64_t>(recipe_.max_skipped_steps, 1)) {
    fail(
        "training has diverged: {} steps in a row were skipped, the last (step {}) since {}. Try a "
        "lower rate, or DetectAnomaly to find the op",
        position_.skipped_in_a_row, step, result.skipped);
  }
  return result;
}

}  // namespace lockstep::zero

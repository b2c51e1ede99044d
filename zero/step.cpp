// The end of a step, the same for every stage: check, clip, update.
#include <cmath>

#include "autograd/generations.hpp"
#include "lockstep/autograd/grad.hpp"
#include "runtime/context.hpp"
#include "runtime/scoped_value.hpp"
#include "runtime/spans.hpp"
#include "zero/coordinator.hpp"
#include "zero/engine_state.hpp"
#include "zero/gradient_norm.hpp"

namespace lockstep::zero {
namespace {

void update_parameter(Parameter& parameter, double schedule_factor, float clip_factor) {
  const EngineState& engine = parameter.engine;
  const ParamGroup& group = engine.optimizer.param_groups()[parameter.group];
  const Weights& weights = parameter.weights();
  const bool is_whole = group.rule->needs_whole_parameters();
  // A rule that mixes elements multiplies matrices, whose bits differ between host and device.
  const Arena arena = is_whole ? Arena::compute : engine.update_arena();

  Update update{.step = ++parameter.updates, .lr = group.lr * schedule_factor};
  update.gradient_factors = {parameter.sum.pending_factor(), parameter.normaliser, clip_factor};
  Shelf gradient = parameter.sum.values();
  if (engine.layout.stage == 0 && engine.ranks > 1) {
    gradient = Shelf(parameter.gather_gradient(), {Category::communication, "a whole gradient"});
    update.gradient_factors[0] = 1;
  }

  const auto as_tensor = [&](Array piece) {
    if (is_whole) {
      piece.shape = parameter.tensor.shape();
      piece.strides = contiguous_strides(piece.shape);
    }
    return wrap(std::move(piece));
  };
  const int64_t most = is_whole ? weights.updated.count : Shelf::kPiece;
  for_each_distinct_piece(weights.device, weights.updated.count, most, [&](Range piece) {
    const int64_t begin = weights.updated.begin + piece.begin;
    Update part = update;
    part.weights = as_tensor(weights.read({begin, piece.count}, arena));
    part.unscaled_gradient = as_tensor(gradient.borrow(piece, arena));
    for (const Shelf& state : parameter.optimizer_state) {
      part.state.push_back(as_tensor(state.borrow(piece, arena)));
    }
    group.rule->apply(part);
    weights.write(begin, array_of(part.weights).flat(), arena);
    for (size_t i = 0; i < part.state.size(); ++i) {
      parameter.optimizer_state[i].write(piece.begin, array_of(part.state[i]).flat());
    }
  });
}

// Outside a loop each rank keeps its own shard of what it computed, so all must compute the same.
void require_agreement(EngineState& engine, const std::vector<Parameter*>& trained) {
  dist::Writer mine;
  mine.put(engine.tally.loss).put(trained.size());
  for (const ParamGroup& group : engine.optimizer.param_groups()) mine.put(group.lr);
  const auto all = engine.coordinator().world().meet(
      fmt::format("taking step {} of engine {}", engine.progress.steps + 1, engine.id),
      mine.bytes());
  for (int rank = 1; rank < engine.ranks; ++rank) {
    if (all[rank] == all[0]) continue;
    fail<JobError>(
        "ranks 0 and {} differ in their losses, gradients or rates at step {}. Outside "
        "the loop over micro-batches, all ranks must compute the same",
        rank, engine.progress.steps + 1);
  }
}

std::string explain_non_finite(const EngineState& engine, const std::vector<Parameter*>& trained) {
  dist::World& world = engine.coordinator().world();
  // Halves the list until one is left, the first whose gradient is not finite.
  auto first = trained.begin();
  for (auto count = trained.end() - first; count > 1;) {
    const auto half = count / 2;
    const bool is_finite = std::isfinite(
        gradient_norm(world, {first, first + half}, "looking for a non-finite gradient"));
    if (is_finite) first += half;
    count = is_finite ? count - half : half;
  }
  std::string reason = fmt::format("the gradient of '{}' is not finite", (*first)->name);
  if (std::isfinite(engine.tally.loss)) return reason;
  if (engine.recipe.precision != DType::float16) return reason + ", and neither is the loss";
  return reason +
         ", because the forward pass overflowed fp16, which no loss scale can cure; use bf16";
}

void adapt_loss_scale(EngineState& engine, bool overflowed) {
  const std::optional<LossScale>& settings = engine.recipe.loss_scale;
  Progress& progress = engine.progress;
  if (!settings || settings->growth_interval == 0) return;
  constexpr double kLargestScale = 0x1p40;
  if (overflowed) {
    // A forward pass does not see the scale.
    const bool is_curable = std::isfinite(engine.tally.loss);
    if (is_curable && progress.tolerated_overflows + 1 < settings->hysteresis) {
      ++progress.tolerated_overflows;
    } else if (is_curable) {
      progress.loss_scale = std::max(settings->minimum, progress.loss_scale / 2);
    }
    progress.clean_steps = 0;
  } else if (++progress.clean_steps >= settings->growth_interval) {
    if (progress.loss_scale < kLargestScale) progress.loss_scale *= 2;
    progress.clean_steps = progress.tolerated_overflows = 0;
  } else if (settings->consecutive_hysteresis) {
    progress.tolerated_overflows = 0;
  }
}

void update_all(EngineState& engine, const std::vector<Parameter*>& trained, double schedule_factor,
                double norm) {
  const double clip = engine.recipe.clip;
  const auto clip_factor = static_cast<float>(clip > 0 ? std::min(1.0, clip / (norm + 1e-6)) : 1);
  const Span span("update");
  const NoGrad no_grad;
  const ScopedValue label(Context::current().label, {Category::optimizer, "the update"});
  try {
    require_unviewed(trained);
    // All state first: if memory or disk runs out there, nothing has changed yet.
    for (Parameter* parameter : trained) parameter->require_optimizer_state();
    engine.is_half_updated = true;
    for (Parameter* parameter : trained) {
      update_parameter(*parameter, schedule_factor, clip_factor);
      parameter->clear_gradient();
    }
    engine.publish(trained);
    engine.is_half_updated = false;
  } catch (...) {
    if (engine.ranks > 1) engine.coordinator().world().break_off();
    throw;
  }
}

}  // namespace

StepResult take_step(EngineState& engine) {
  engine.require_whole_update();
  if (engine.tally.interrupted) {
    fail(
        "the gradients are incomplete: a backward pass threw, or the loop over micro-batches was "
        "left early. Call zero_grad() and compute them again");
  }
  std::vector<Parameter*> trained;
  for (const auto& parameter : engine.parameters) {
    if (parameter->sum) trained.push_back(parameter.get());
  }
  require_agreement(engine, trained);

  Progress& progress = engine.progress;
  const int64_t step = progress.steps + 1;
  const int64_t position =
      step - (engine.recipe.schedule_counts_skipped ? 0 : progress.skipped_steps);
  const double schedule_factor = engine.recipe.schedule ? engine.recipe.schedule(position) : 1;
  StepResult result{.step = step, .lr = engine.optimizer.param_groups()[0].lr * schedule_factor};
  if (trained.empty()) {
    result.skipped = engine.tally.loops > 0
                         ? "no micro-batch had both targets and a gradient for these parameters"
                         : "no backward pass has reached these parameters";
  } else {
    result.loss = engine.tally.loss;
    result.weight = engine.tally.weight;
    result.grad_norm = gradient_norm(engine.coordinator().world(), trained, "measuring the norm");
    const bool overflowed = !std::isfinite(result.grad_norm);
    if (overflowed) {
      result.skipped = explain_non_finite(engine, trained);
      for (Parameter* parameter : trained) parameter->clear_gradient();
    } else {
      update_all(engine, trained, schedule_factor, result.grad_norm);
    }
    progress.skipped_in_a_row = overflowed ? progress.skipped_in_a_row + 1 : 0;
    adapt_loss_scale(engine, overflowed);
  }
  progress.steps = step;
  if (!result.skipped.empty()) ++progress.skipped_steps;
  engine.tally = {};
  end_generation();
  if (!trained.empty() &&
      progress.skipped_in_a_row >= std::max<int64_t>(engine.recipe.max_skipped_steps, 1)) {
    fail(
        "training has diverged: {} steps in a row were skipped, the last (step {}) since {}. Try a "
        "lower rate, or DetectAnomaly to find the op",
        progress.skipped_in_a_row, step, result.skipped);
  }
  return result;
}

}  // namespace lockstep::zero

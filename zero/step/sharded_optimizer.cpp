#include "zero/step/sharded_optimizer.hpp"

#include "autograd/tape/arrays.hpp"
#include "kernels/copy/copy.hpp"
#include "lockstep/autograd/grad.hpp"
#include "runtime/context.hpp"
#include "runtime/profiling/spans.hpp"
#include "runtime/scoped_value.hpp"
#include "zero/comm/collectives.hpp"

namespace lockstep::zero {

ShardedOptimizer::ShardedOptimizer(Optimizer optimizer, const ShardedModel& model)
    : optimizer_(std::move(optimizer)), model_(model) {
  for (const Parameter* parameter : model.parameters()) states_[parameter];
}

Arena ShardedOptimizer::state_arena() const {
  return model_.layout().offload_optimizer == Offload::none ? Arena::compute : Arena::host;
}

void ShardedOptimizer::require_state(Parameter& parameter) {
  const Place place = model_.places().optimizer();
  Weights& weights = parameter.weights();
  weights.require_master(place);
  std::vector<StateBuffer>& buffers = states_.at(&parameter).buffers;
  const size_t wanted = rule_of(parameter).state_names().size();
  while (buffers.size() < wanted) {
    const StateBuffer buffer(place, weights.updated.count, DType::float32,
                             {Category::optimizer, "the optimizer", weights.name});
    const auto clear = [&](Range piece) {
      const Array values = buffer.borrow_blank(piece, state_arena());
      kernels::launch(values.device(), kernels::Fill{acquire(values), 0});
      buffer.write(piece.begin, values);
    };
    buffer.in_pieces(clear, state_arena());
    buffers.push_back(buffer);
  }
}

void ShardedOptimizer::update(const std::vector<Parameter*>& parameters, double schedule_factor,
                              float clip_factor) {
  const Span span("update");
  const NoGrad no_grad;
  const ScopedValue label(Context::current().label, {Category::optimizer, "the update"});
  require_unviewed(parameters);
  // All state first: if memory or disk runs out there, nothing has changed yet.
  for (Parameter* parameter : parameters) require_state(*parameter);
  is_half_updated_ = true;
  const bool updates_all = model_.layout().stage == 0 && model_.ranks() > 1;
  for_each_unit(parameters, [&](std::span<Parameter* const> unit) {
    std::vector<Array> wholes =
        updates_all ? all_gather_gradients(unit) : std::vector<Array>(unit.size());
    for (size_t i = 0; i < unit.size(); ++i) {
      update(*unit[i], std::move(wholes[i]), schedule_factor, clip_factor);
      unit[i]->gradient().clear();
    }
  });
  publish_weights(model_, parameters);
  is_half_updated_ = false;
}

void ShardedOptimizer::update(const Parameter& parameter, Array whole_gradient,
                              double schedule_factor, float clip_factor) {
  const ParamGroup& group = groups()[parameter.group()];
  const Weights& weights = parameter.weights();
  const ShardedGradient& gradient = parameter.gradient();
  State& state = states_.at(&parameter);
  const bool is_whole = group.rule->needs_whole_parameters();
  const Arena arena = group.rule->has_same_bits_on_host() ? state_arena() : Arena::compute;

  Update update{.step = ++state.updates, .lr = group.lr * schedule_factor};
  update.gradient_factors = {gradient.pending_factor(), gradient.normaliser(), clip_factor};
  StateBuffer summed = gradient.values();
  if (whole_gradient) {
    summed = StateBuffer(std::move(whole_gradient), {Category::communication, "a whole gradient"});
    update.gradient_factors[0] = 1;
  }

  const auto as_tensor = [&](Array piece) {
    if (is_whole) {
      piece.shape = parameter.tensor().shape();
      piece.strides = contiguous_strides(piece.shape);
    }
    return wrap(std::move(piece));
  };
  const int64_t most = is_whole ? weights.updated.count : StateBuffer::kPiece;
  for_each_distinct_piece(weights.device, weights.updated.count, most, [&](Range piece) {
    const int64_t begin = weights.updated.begin + piece.begin;
    Update part = update;
    part.weights = as_tensor(weights.read({begin, piece.count}, arena));
    part.unscaled_gradient = as_tensor(summed.borrow(piece, arena));
    for (const StateBuffer& buffer : state.buffers) {
      part.state.push_back(as_tensor(buffer.borrow(piece, arena)));
    }
    group.rule->apply(part);
    weights.write(begin, array_of(part.weights).flat(), arena);
    for (size_t i = 0; i < part.state.size(); ++i) {
      state.buffers[i].write(piece.begin, array_of(part.state[i]).flat());
    }
  });
}

void ShardedOptimizer::require_whole_update(int64_t step) const {
  if (!is_half_updated_) return;
  fail(
      "step {} threw when it had updated only some of the weights, so training cannot go on from "
      "them. Load a checkpoint, or start again",
      step);
}

void ShardedOptimizer::restore_updates(Parameter& parameter, int64_t updates) {
  State& state = states_.at(&parameter);
  state.updates = updates;
  if (updates == 0) return state.buffers.clear();
  require_state(parameter);
}

}  // namespace lockstep::zero

#include "zero/step/sharded_optimizer.hpp"

#include <xxhash.h>

#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/dist/job.hpp"
#include "lockstep/nn/optimizers/weight_average.hpp"
#include "nn/optimizers/state_shapes.hpp"
#include "runtime/context.hpp"
#include "runtime/philox.hpp"
#include "runtime/profiling/spans.hpp"
#include "runtime/scoped_value.hpp"
#include "zero/comm/collectives.hpp"
#include "zero/comm/gather_whole.hpp"

namespace lockstep::zero {

ShardedOptimizer::ShardedOptimizer(Optimizer optimizer, const ShardedModel& model,
                                   StateType state_type)
    : optimizer_(std::move(optimizer)), model_(model), state_type_(state_type) {
  for (const Parameter* parameter : model.parameters()) states_[parameter];
}

Arena ShardedOptimizer::state_arena() const {
  return model_.layout().offload_optimizer == Offload::none ? Arena::compute : Arena::host;
}

std::vector<ShardedOptimizer::StateLayout> ShardedOptimizer::state_layout(
    const Parameter& parameter) const {
  const UpdateRule& rule = rule_of(parameter);
  std::vector<StateLayout> layouts;
  for (const std::string& name : rule.state_names()) {
    const Shape shape = shape_of_state(rule, layouts.size(), parameter.tensor().shape());
    const Partition partition = parameter.weights().partition.resized(shape.numel());
    // State of another shape, such as sums of rows, is small anyway.
    const bool is_exact =
        rule.needs_exact_state(layouts.size()) || shape != parameter.tensor().shape();
    layouts.push_back({name, shape, partition,
                       model_.layout().stage == 0 ? partition.all() : partition.of(rank()),
                       is_exact ? StateType::fp32 : state_type_});
  }
  return layouts;
}

void ShardedOptimizer::require_state(Parameter& parameter) {
  const Place place = model_.places().optimizer();
  Weights& weights = parameter.weights();
  weights.require_master(place);
  std::vector<OptimizerState>& buffers = states_.at(&parameter).buffers;
  const std::vector<StateLayout> wanted = state_layout(parameter);
  while (buffers.size() < wanted.size()) {
    const StateLayout& layout = wanted[buffers.size()];
    buffers.emplace_back(place, layout.updated, layout.type,
                         Label{Category::optimizer, "the optimizer", weights.name}, state_arena());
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
  const uint64_t rounding_key =
      mix(XXH3_64bits(parameter.name().data(), parameter.name().size()), state.updates);
  const int64_t most = is_whole ? weights.updated.count : StateBuffer::kPiece;
  for_each_distinct_piece(weights.device, weights.updated.count, most, [&](Range piece) {
    const int64_t begin = weights.updated.begin + piece.begin;
    Update part = update;
    part.weights = as_tensor(weights.read({begin, piece.count}, arena));
    part.unscaled_gradient = as_tensor(summed.borrow(piece, arena));
    for (const OptimizerState& buffer : state.buffers) {
      Array values = buffer.borrow(is_whole ? Range{0, buffer.count()} : piece, arena);
      if (is_whole) {
        values.shape = group.rule->state_shape(part.state.size(), parameter.tensor().shape());
        values.strides = contiguous_strides(values.shape);
      }
      part.state.push_back(wrap(std::move(values)));
    }
    group.rule->apply(part);
    weights.write(begin, array_of(part.weights).flat(), arena);
    for (size_t i = 0; i < part.state.size(); ++i) {
      state.buffers[i].write(piece.begin, array_of(part.state[i]).flat(), arena,
                             mix(rounding_key, i));
    }
  });
}

void ShardedOptimizer::require_whole_update(int64_t step) const {
  if (shows_averages_) {
    fail("inside use_averaged_weights(), training cannot go on or be saved; do that outside");
  }
  if (!is_half_updated_) return;
  fail(
      "step {} threw when it had updated only some of the weights, so training cannot go on from "
      "them. Load a checkpoint, or start again",
      step);
}

ParamState ShardedOptimizer::whole_state(const Parameter& parameter) const {
  ParamState state{updates_of(parameter)};
  if (state.step == 0) return state;
  for (size_t i = 0; const StateLayout& layout : state_layout(parameter)) {
    const Array whole = gather_whole([&](int rank) { return layout.partition.of(rank); },
                                     state_of(parameter)[i++].in_fp32(), layout.updated.begin,
                                     parameter.weights().device);
    state.tensors[layout.name] = wrap(Array::over(whole.storage, layout.shape, whole.dtype));
  }
  return state;
}

void ShardedOptimizer::set_state(Parameter& parameter, const ParamState& state) {
  require_state_fits(state, rule_of(parameter), parameter.tensor().shape());
  const NoGrad no_grad;
  restore_updates(parameter, state.step);
  if (state.step == 0) return;
  for (size_t i = 0; const StateLayout& layout : state_layout(parameter)) {
    const Tensor values = state.tensors.at(layout.name)
                              .to(parameter.weights().device)
                              .to(DType::float32)
                              .contiguous();
    state_of(parameter)[i++].write(
        0, array_of(values).flat(layout.updated.begin, layout.updated.count), Arena::compute);
  }
}

void ShardedOptimizer::swap_averages() {
  std::vector<Parameter*> averaged = model_.parameters();
  std::erase_if(averaged, [&](const Parameter* parameter) {
    if (updates_of(*parameter) == 0) return true;
    const std::vector<std::string> names = rule_of(*parameter).state_names();
    return names.empty() || names.back() != kWeightAverageState;
  });
  require_unviewed(averaged);
  is_half_updated_ = true;
  for (const Parameter* parameter : averaged) {
    const Weights& weights = parameter->weights();
    const StateBuffer average = state_of(*parameter).back().in_fp32();
    for_each_piece(weights.updated.count, StateBuffer::kPiece, [&](Range piece) {
      const int64_t begin = weights.updated.begin + piece.begin;
      const Array values = allocate(piece.count, DType::float32, weights.device,
                                    {Category::optimizer, "the weight average", weights.name});
      average.read(piece.begin, values);
      average.write(piece.begin, weights.read({begin, piece.count}));
      weights.write(begin, values);
    });
  }
  publish_weights(model_, averaged);
  is_half_updated_ = false;
  shows_averages_ = !shows_averages_;
}

void ShardedOptimizer::restore_updates(Parameter& parameter, int64_t updates) {
  State& state = states_.at(&parameter);
  state.updates = updates;
  if (updates == 0) return state.buffers.clear();
  require_state(parameter);
}

}  // namespace lockstep::zero

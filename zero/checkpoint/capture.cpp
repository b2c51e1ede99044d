#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/dist/job.hpp"
#include "zero/checkpoint/contents.hpp"

namespace lockstep::zero {
namespace {

// `buffer` holds the parameter's elements from `first` on.
Source from_buffer(std::string name, const Parameter& parameter, const StateBuffer& buffer,
                   int64_t first) {
  const Arena arena = buffer.is_in(Arena::compute) ? Arena::compute : Arena::host;
  const Weights& weights = parameter.weights();
  const Shape shape =
      weights.expands_to ? Shape{weights.partition.all().count} : parameter.tensor().shape();
  return {std::move(name), buffer.dtype(), shape, weights.partition,
          [&buffer, first, arena](Range range) {
            return buffer.borrow({range.begin - first, range.count}, arena);
          }};
}

// Rank 0 writes all of it.
Source from_tensor(std::string name, const Tensor& tensor) {
  if (!tensor.defined()) fail("cannot save '{}': the tensor is undefined", name);
  const NoGrad no_grad;
  return {std::move(name), tensor.dtype(), tensor.shape(),
          Partition(tensor.numel(), world_size(), 0, 1),
          [values = array_of(tensor.contiguous())](Range range) {
            return values.flat(range.begin, range.count);
          }};
}

void capture_parameter(const std::string& name, const Parameter& parameter,
                       const ShardedOptimizer& optimizer, std::vector<Source>& sources) {
  const Weights& weights = parameter.weights();
  const std::string key = weights_key(name, parameter.name());
  sources.push_back(weights.master
                        ? from_buffer(key, parameter, weights.master, weights.updated.begin)
                        : from_buffer(key, parameter, weights.working, weights.held.begin));
  if (optimizer.updates_of(parameter) == 0) return;
  for (size_t i = 0; const auto& layout : optimizer.state_layout(parameter)) {
    const OptimizerState& state = optimizer.state_of(parameter).at(i++);
    sources.push_back({optimizer_key(name, parameter.name(), layout.name), state.exact_dtype(),
                       layout.shape, layout.partition,
                       [&state, first = layout.updated.begin](Range range) {
                         return state.borrow_exact({range.begin - first, range.count});
                       }});
  }
}

}  // namespace

SavedEngine capture_engine(const std::string& name, const EngineParts& engine, bool omit_frozen,
                           std::vector<Source>& sources) {
  if (!holds_values(engine.model.layout().device)) {
    fail("cannot save the engine '{}': the meta device holds no values", name);
  }
  const TrainingPosition& position = engine.stepper.position();
  engine.optimizer.require_whole_update(position.steps + 1);
  SavedEngine saved{position, engine.scaler.state(), engine.accumulation.loops(),
                    settings_of(engine.recipe)};
  for (const ParamGroup& group : engine.optimizer.groups()) saved.rates.push_back(group.lr);
  for (const Parameter* parameter : engine.model.parameters()) {
    if (parameter->gradient()) {
      fail(
          "cannot save while '{}' of the engine '{}' has a gradient, which a checkpoint does not "
          "hold; call step() or zero_grad() first",
          parameter->name(), name);
    }
    const int64_t updates = engine.optimizer.updates_of(*parameter);
    saved.updates[parameter->name()] = updates;
    if (omit_frozen && updates == 0 && !parameter->tensor().requires_grad()) {
      saved.omitted.push_back(parameter->name());
    } else {
      capture_parameter(name, *parameter, engine.optimizer, sources);
    }
  }
  for (const auto& [buffer, tensor] : engine.model.buffers()) {
    sources.push_back(from_tensor(buffer_key(name, buffer), tensor));
  }
  return saved;
}

void capture_user_state(const UserState& user, std::vector<Source>& sources) {
  for (const auto& [name, bytes] : user.values) {
    const Tensor tensor = from_memory(bytes.data(), {std::ssize(bytes)}, DType::uint8, Device::cpu);
    sources.push_back(from_tensor(user_value_key(name), tensor));
  }
  for (const auto& [name, tensor] : user.tensors) {
    sources.push_back(from_tensor(user_tensor_key(name), tensor));
  }
}

}  // namespace lockstep::zero

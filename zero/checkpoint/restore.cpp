#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/grad.hpp"
#include "zero/checkpoint/contents.hpp"

namespace lockstep::zero {
namespace {

// Where a buffer can be filled with the fewest copies.
Arena arena_for(const StateBuffer& buffer) {
  return buffer.is_in(Arena::compute) ? Arena::compute : Arena::host;
}

void restore_weights(TensorReader& reader, const std::string& key, const Weights& weights) {
  const StateBuffer& exact = weights.master ? weights.master : weights.working;
  const int64_t first = weights.master ? weights.updated.begin : weights.held.begin;
  const Arena arena = arena_for(exact);
  for_each_piece(weights.updated.count, kTransferElements, [&](Range piece) {
    const int64_t begin = weights.updated.begin + piece.begin;
    const Array values = exact.dtype() == DType::float32 || weights.expands_to
                             ? exact.borrow_blank({begin - first, piece.count}, arena)
                             : allocate(piece.count, DType::float32, weights.device,
                                        {Category::parameters, "loading", weights.name}, arena);
    reader.read(key, begin, values);
    weights.expands_to ? exact.write(begin - first, values) : weights.write(begin, values, arena);
  });
}

void restore_optimizer_state(TensorReader& reader, const std::string& name, Parameter& parameter,
                             ShardedOptimizer& optimizer) {
  const int64_t updates = reader.manifest().engines.at(name).updates.at(parameter.name());
  optimizer.restore_updates(parameter, updates);
  if (updates == 0) return;
  const auto states = optimizer.state_layout(parameter);
  for (size_t i = 0; i < states.size(); ++i) {
    const OptimizerState& buffer = optimizer.state_of(parameter)[i];
    const std::string key = optimizer_key(name, parameter.name(), states[i].name);
    for_each_piece(buffer.count(), kTransferElements, [&](Range piece) {
      const Array values = buffer.borrow_blank(piece, buffer.arena());
      reader.read(key, states[i].updated.begin + piece.begin, values);
      buffer.write(piece.begin, values, buffer.arena());
    });
  }
}

Tensor read_tensor(TensorReader& reader, const std::string& key, Device device) {
  reader.require_pieces(key);
  const SavedTensor& saved = reader.manifest().tensors.at(key);
  Tensor tensor = empty(saved.shape, saved.dtype, device);
  reader.read(key, 0, array_of(tensor));
  return tensor;
}

}  // namespace

void restore_engine(TensorReader& reader, const std::string& name, const EngineParts& engine) {
  const SavedEngine& saved = reader.manifest().engines.at(name);
  for (Parameter* parameter : engine.model.parameters()) {
    parameter->gradient().clear();
    // First, since it may add the master copy.
    restore_optimizer_state(reader, name, *parameter, engine.optimizer);
    const std::string key = weights_key(name, parameter->name());
    if (reader.manifest().tensors.contains(key)) restore_weights(reader, key, parameter->weights());
  }
  restore_buffers(reader, name, engine.model.module());
  for (size_t i = 0; i < saved.rates.size(); ++i) engine.optimizer.groups()[i].lr = saved.rates[i];
  engine.optimizer.forget_failed_update();
  engine.accumulation.restart(saved.loops);
  engine.stepper.restore(saved.position);
  const auto loss_scale_in = [](Settings recipe) { return recipe["loss_scale"]; };
  engine.scaler.restore(saved.loss_scaler,
                        loss_scale_in(saved.recipe) == loss_scale_in(settings_of(engine.recipe)));
}

void restore_buffers(TensorReader& reader, const std::string& name, const ModuleBase& model) {
  const NoGrad no_grad;
  for (const auto& [buffer, tensor] : model.named_buffers()) {
    tensor.copy_(read_tensor(reader, buffer_key(name, buffer), tensor.device()));
  }
}

UserState read_user_state(TensorReader& reader) {
  const std::string values = user_value_key("");
  const std::string tensors = user_tensor_key("");
  UserState user;
  for (const auto& [key, saved] : reader.manifest().tensors) {
    if (key.starts_with(tensors)) {
      user.tensors[key.substr(tensors.size())] = read_tensor(reader, key, default_device());
    } else if (key.starts_with(values)) {
      reader.require_pieces(key);
      std::string& bytes = user.values[key.substr(values.size())];
      bytes.resize(saved.shape.numel() * element_size(saved.dtype));
      reader.read(key, {0, saved.shape.numel()}, bytes.data());
    }
  }
  return user;
}

}  // namespace lockstep::zero

#include "autograd/arrays.hpp"
#include "lockstep/autograd/grad.hpp"
#include "zero/checkpoint/contents.hpp"

namespace lockstep::zero {
namespace {

// Where a shelf can be filled with the fewest copies.
Arena arena_for(const Shelf& shelf) {
  return shelf.is_in(Arena::compute) ? Arena::compute : Arena::host;
}

void restore_weights(TensorReader& reader, const std::string& key, const Weights& weights) {
  const Shelf& exact = weights.master ? weights.master : weights.working;
  const int64_t first = weights.master ? weights.updated.begin : weights.held.begin;
  const Arena arena = arena_for(exact);
  for_each_piece(weights.updated.count, kTransferElements, [&](Range piece) {
    const int64_t begin = weights.updated.begin + piece.begin;
    const Array values = exact.dtype() == DType::float32
                             ? exact.borrow_blank({begin - first, piece.count}, arena)
                             : allocate(piece.count, DType::float32, weights.device,
                                        {Category::parameters, "loading", weights.name}, arena);
    reader.read(key, begin, values);
    weights.write(begin, values, arena);
  });
}

void restore_optimizer_state(TensorReader& reader, const std::string& name, Parameter& parameter) {
  if (parameter.updates == 0) return parameter.optimizer_state.clear();
  parameter.require_optimizer_state();
  const std::vector<std::string> states =
      parameter.engine.optimizer.param_groups().at(parameter.group).rule->state_names();
  for (size_t i = 0; i < states.size(); ++i) {
    const Shelf& shelf = parameter.optimizer_state[i];
    const std::string key = optimizer_key(name, parameter.name, states[i]);
    for_each_piece(shelf.count(), kTransferElements, [&](Range piece) {
      const Array values = shelf.borrow_blank(piece, arena_for(shelf));
      reader.read(key, parameter.weights().updated.begin + piece.begin, values);
      shelf.write(piece.begin, values);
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

void restore_engine(TensorReader& reader, const std::string& name, EngineState& engine) {
  const SavedEngine& saved = reader.manifest().engines.at(name);
  for (const auto& parameter : engine.parameters) {
    parameter->clear_gradient();
    parameter->updates = saved.updates.at(parameter->name);
    restore_optimizer_state(reader, name, *parameter);  // first, since it may add the master copy
    const std::string key = weights_key(name, parameter->name);
    if (reader.manifest().tensors.contains(key)) restore_weights(reader, key, parameter->weights());
  }
  restore_buffers(reader, name, engine.model);
  for (size_t i = 0; i < saved.rates.size(); ++i) {
    engine.optimizer.param_groups()[i].lr = saved.rates[i];
  }
  engine.tally = {.loops = saved.loops};
  engine.progress = saved.progress;
  engine.is_half_updated = false;
  // After an accepted change, a scale of the old recipe would be wrong or stay for ever.
  const Settings recipe = settings_of(engine.recipe);
  if (!recipe.contains("loss_scale")) {
    engine.progress.loss_scale = 1;
  } else if (const auto old = saved.recipe.find("loss_scale");
             old == saved.recipe.end() || old->second != recipe.at("loss_scale")) {
    engine.progress.loss_scale = engine.recipe.loss_scale.value_or(LossScale()).initial;
  }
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

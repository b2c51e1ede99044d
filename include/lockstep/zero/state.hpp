// Getting at what the ranks hold between them. All ranks make these calls together, outside the
// loop over micro-batches.
#pragma once

#include "lockstep/nn/state_dict.hpp"
#include "lockstep/zero/engine.hpp"

namespace lockstep {

/// Rank 0 writes the model's state_dict() to one file, which appears whole or not at all. It holds
/// one tensor at a time. Parameters are stored as `dtype`, and a tied one under its first name.
void save_safetensors(const ModuleBase& model, const std::string& path,
                      DType dtype = DType::float32);
/// The same for any tensors, each in its own type. Those of rank 0 are written.
void save_safetensors(const StateDict& tensors, const std::string& path);

/// A whole copy of the optimizer's state for one of the engine's parameters, on its device.
ParamState optimizer_state(Engine& engine, const Tensor& parameter);
/// Replaces it. An empty state makes the optimizer start afresh there.
void set_optimizer_state(Engine& engine, const Tensor& parameter, const ParamState& state);

/// Runs `body` while the model has the averages of with_weight_average() as its weights. Afterwards
/// training goes on with the same bits. Buffers stay as they are.
void use_averaged_weights(Engine& engine, const std::function<void()>& body);

}  // namespace lockstep

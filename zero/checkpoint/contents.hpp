// Between an engine or a model and the named tensors of a checkpoint.
#pragma once

#include "lockstep/zero/checkpoint.hpp"
#include "zero/checkpoint/engine_parts.hpp"
#include "zero/checkpoint/tensor_files.hpp"

namespace lockstep::zero {

/// Adds the engine's tensors to `sources`, and returns the rest of its state.
SavedEngine capture_engine(const std::string& name, const EngineParts& engine, bool omit_frozen,
                           std::vector<Source>& sources);
/// On rank 0 only.
void capture_user_state(const UserState& user, std::vector<Source>& sources);

/// The parts of a Recipe that can be compared.
Settings settings_of(const Recipe& recipe);

/// These throw InputError with the differences, unless the checkpoint holds exactly the tensors of
/// the model that an engine holds, or of the engine's optimizer.
void require_same_model(const TensorReader& reader, const std::string& name,
                        const std::vector<NamedTensor>& parameters,
                        const std::vector<NamedTensor>& buffers);
void require_same_optimizer(const TensorReader& reader, const std::string& name,
                            const ShardedModel& model, const ShardedOptimizer& optimizer);

/// Sets all of this rank's state. publish_weights() must follow.
void restore_engine(TensorReader& reader, const std::string& name, const EngineParts& engine);
void restore_buffers(TensorReader& reader, const std::string& name, const ModuleBase& model);
UserState read_user_state(TensorReader& reader);

}  // namespace lockstep::zero

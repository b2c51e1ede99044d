// A module's parameters and buffers by name, as PyTorch names them. If an engine has had the
// module, all ranks make these calls together, outside the loop over micro-batches.
#pragma once

#include <map>

#include "lockstep/nn/module.hpp"

namespace lockstep {

using StateDict = std::map<std::string, Tensor>;

/// A copy of a parameter in fp32, on its device. For an engine's 16-bit parameter it has the full
/// precision that the optimizer works in. `parameter.copy_(values)` under NoGrad sets that again.
Tensor master_weights(const Tensor& parameter);

/// Copies on the CPU: each parameter's master_weights(), and each buffer. A tied tensor appears
/// under each of its names.
StateDict state_dict(const ModuleBase& model);

struct StateDictOptions {
  /// Whether missing and unexpected names throw InputError. A wrong shape always does.
  bool strict = true;
  /// Turns a given name into the model's. An empty result leaves the tensor out.
  std::function<std::string(const std::string&)> rename;
};

struct StateDictReport {
  std::vector<std::string> missing;     // only in the model, where they keep their values
  std::vector<std::string> unexpected;  // only among the given tensors, after renaming
};

/// Sets the model's values. All names and shapes are checked before any changes. One name is enough
/// for a tied tensor.
StateDictReport load_state_dict(ModuleBase& model, const StateDict& state,
                                const StateDictOptions& options = {});

/// The same from a safetensors file, or from a folder such as find_model() returns. Parameters that
/// have not been used yet are read when they are, so an engine made afterwards reads only this
/// rank's shards.
StateDictReport load_safetensors(ModuleBase& model, const std::string& path,
                                 const StateDictOptions& options = {});

/// All the tensors of such a file or folder, on the CPU and in their stored types.
StateDict read_safetensors(const std::string& path);

}  // namespace lockstep

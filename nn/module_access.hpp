#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep {

/// What the library itself needs of a module's insides.
struct ModuleAccess {
  /// Without those of its children.
  static const std::vector<NamedTensor>& own_parameters(const ModuleBase& module);
  /// The parameters and buffers of the whole tree, a tied one under each of its names.
  static std::vector<NamedTensor> named_state(const ModuleBase& module);
  static std::vector<ModuleBase*> children(const ModuleBase& module);
  static void add_child(ModuleBase& module, const std::string& name,
                        const std::shared_ptr<ModuleBase>& child) {
    module.add_child(name, child, false);
  }
  static void remove_child(ModuleBase& module, const std::string& name);
};

}  // namespace lockstep

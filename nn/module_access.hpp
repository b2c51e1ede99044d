#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep {

/// What the library itself needs of a module's insides.
struct ModuleAccess {
  /// Without those of its children.
  static const std::vector<NamedTensor>& own_parameters(const ModuleBase& module);
  static std::vector<ModuleBase*> children(const ModuleBase& module);
};

}  // namespace lockstep

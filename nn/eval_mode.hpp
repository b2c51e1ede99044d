#pragma once

#include <utility>
#include <vector>

#include "lockstep/nn/module.hpp"

namespace lockstep {

/// Puts a model in eval mode, and at the end of the scope gives each module its own mode back.
class EvalMode {
 public:
  explicit EvalMode(ModuleBase& model) {
    for (const auto& [name, module] : model.named_modules()) {
      modes_.emplace_back(module, module->is_training());
    }
    model.eval();
  }
  ~EvalMode() {
    for (const auto& [module, was_training] : modes_) {
      if (module->is_training() != was_training) module->train(was_training);
    }
  }
  EvalMode(const EvalMode&) = delete;
  EvalMode& operator=(const EvalMode&) = delete;

 private:
  std::vector<std::pair<ModuleBase*, bool>> modes_;  // parents first
};

}  // namespace lockstep

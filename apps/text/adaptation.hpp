#pragma once

#include "apps/config/blame.hpp"
#include "lockstep/nn/fine_tuning.hpp"

namespace lockstep::apps {

/// Which part of a model is trained: `model.lora` and `model.freeze`.
struct Adaptation {
  std::optional<LoraOptions> lora;
  Blame targets_key;
  std::vector<std::string> frozen;  // patterns
  Blame freeze_key;

  bool trains_part() const { return lora || !frozen.empty(); }
  void apply_to(ModuleBase& model) const;
};

Adaptation read_adaptation(const Config& config);

}  // namespace lockstep::apps

// The model that dpo and grpo hold the policy to, as `objective.reference` says.
#pragma once

#include "lockstep/apps/objective.hpp"

namespace lockstep::apps {

class Reference {
 public:
  explicit Reference(ObjectiveSetup& setup);

  /// Whether the objective scores its examples once, before the first step.
  bool is_cached() const { return is_cached_; }
  /// As target_log_probs(), without dropout or gradients.
  Tensor log_probs(const std::vector<Document>& documents, double temperature = 1) const;

 private:
  std::shared_ptr<LanguageModel> model_;
  bool turns_adapters_off_ = false;
  bool is_cached_ = false;
};

}  // namespace lockstep::apps

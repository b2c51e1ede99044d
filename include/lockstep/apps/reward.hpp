// Rewards for `objective.type: grpo`, as functions.
#pragma once

#include <functional>
#include <string>

namespace lockstep {

struct RewardInput {
  std::string prompt;  // the row's text, or the JSON of its messages
  std::string completion;
  std::string row;  // as JSON
};

/// Adds a value for `objective.reward`. Define one at namespace scope. The reward must be finite,
/// and depend on its input alone. Ranks that are threads call it at once.
struct RegisterReward {
  RegisterReward(const std::string& name, std::function<double(const RewardInput&)> reward);
};

}  // namespace lockstep

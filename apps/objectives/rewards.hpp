// What `objective.reward` names: a built-in, a function or a program.
#pragma once

#include "lockstep/apps/objective.hpp"
#include "lockstep/apps/reward.hpp"

namespace lockstep::apps {

struct RewardRequest {
  RewardInput input;
  bool has_messages = false;  // so the prompt is JSON
  std::string answer;         // for a reward that needs one
};

class Reward {
 public:
  virtual ~Reward() = default;
  /// Whether each row must have the column `answer`.
  virtual bool needs_answer() const { return false; }
  /// One for each request.
  virtual std::vector<double> score(const std::vector<RewardRequest>& requests) = 0;
};

std::unique_ptr<Reward> make_reward(const Config& config);

/// False for NaN, and for what would overflow a sum of squares in fp32.
bool is_usable_reward(double reward);

/// With its quotes. Bytes that form no character become U+FFFD.
std::string json_string(const std::string& text);
/// The members `prompt` and `completion` of a JSON object.
std::string json_members(const RewardRequest& request);

}  // namespace lockstep::apps

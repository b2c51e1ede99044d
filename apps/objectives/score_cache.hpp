#pragma once

#include "lockstep/apps/objective.hpp"

namespace lockstep::apps {

/// A few numbers for each example, which all ranks compute once and the run folder keeps.
class ScoreCache {
 public:
  /// Gives fp32 [examples, width].
  using Score = std::function<Tensor(const std::vector<Example>&)>;

  /// It sets the task's `prepare`, so it must stay where it is.
  ScoreCache(ObjectiveSetup& setup, int64_t width, Score score);
  ScoreCache(const ScoreCache&) = delete;
  ScoreCache& operator=(const ScoreCache&) = delete;

  Tensor of(const std::vector<Example>& examples) const;

 private:
  void prepare(const std::string& file);
  void compute();

  std::shared_ptr<const Examples> examples_;
  int64_t width_;
  int64_t batch_;
  Score score_;
  std::string key_;    // all that the scores depend on, beside the run's first weights
  std::string bytes_;  // of floats
};

}  // namespace lockstep::apps

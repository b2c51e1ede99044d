// The matrix of layouts, and what all ways of running it share.
#pragma once

#include "apps/compare/curve.hpp"
#include "lockstep/apps/verify.hpp"

namespace lockstep::apps {

/// A stretch of steps under one layout. It resumes from the leg before, if there is one.
struct Leg {
  int ranks = 1;
  int threads = 1;
  Layout layout;
  int64_t last_step = 0;
};

struct TrialPlan {
  std::string name;
  std::vector<Leg> legs;
};

/// The first is the plainest. Throws InputError for options that cannot work.
std::vector<TrialPlan> trial_matrix(const VerifyOptions& options);

/// A temporary folder that is removed with this object.
class TrialFolder {
 public:
  TrialFolder();
  ~TrialFolder();
  TrialFolder(const TrialFolder&) = delete;
  TrialFolder& operator=(const TrialFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// Adds the row of a trial that gave `curve`.
void add_result(Verification& verification, const Curve& reference, const Curve& curve);

/// Adds a row for each plan. `run` gets a folder of its own; what it throws is that row's error.
void run_trials(Verification& verification, const Curve& reference,
                const std::vector<TrialPlan>& plans,
                const std::function<Curve(const TrialPlan&, const std::string& folder)>& run);

/// The arguments of one `lockstep train`.
struct TrainCall {
  std::string config_file;
  std::vector<std::string> overrides;
  int ranks = 1;
  TrainOptions options;
};
using TrainRunner = std::function<void(const TrainCall&)>;

TrainRunner train_on_threads(const TaskFactory& make_task);
/// Starts this program again, as `PROGRAM train`.
void train_in_processes(const TrainCall& call);

/// `as_configured` is the first trial, apart from its options.
Verification verify_config(TrainCall as_configured, const TrainRunner& runner,
                           VerifyOptions options);

}  // namespace lockstep::apps

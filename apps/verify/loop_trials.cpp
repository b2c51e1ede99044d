// Trials of a user's own loop, whose curves stay in memory.
#include <chrono>
#include <utility>

#include "apps/train/agreement.hpp"
#include "apps/verify/trials.hpp"
#include "lockstep/runtime/memory.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace apps {
namespace {

/// Rank 0 alone writes to `curve`.
class LegTrial final : public Trial {
 public:
  LegTrial(const TrialPlan& plan, size_t leg, const std::string& folder, Curve& curve)
      : layout_(plan.legs[leg].layout),
        first_step_(leg == 0 ? 1 : plan.legs[leg - 1].last_step + 1),
        last_step_(plan.legs[leg].last_step),
        saves_(leg + 1 < plan.legs.size()),
        curve_(curve) {
    layout_.offload_dir = folder;
  }

  const Layout& layout() const override { return layout_; }
  bool has_run() const { return has_run_; }

  void run(const std::vector<Checkpoints::NamedEngine>& engines, const Step& step) override {
    if (std::exchange(has_run_, true)) fail("verify: a loop must call Trial::run only once");
    Checkpoints checkpoints(layout_.offload_dir + "/checkpoints", engines);
    if (first_step_ > 1) checkpoints.load();
    for (int64_t number = first_step_; number <= last_step_; ++number) take(number, step);

    const int64_t peak = largest_of_ranks("tensor peak", memory_stats().at_peak.total);
    std::vector<std::string> hashes;
    for (const auto& named : engines) hashes.push_back(named.engine.weights_hash());
    if (saves_) checkpoints.save(last_step_);
    checkpoints.wait();
    if (rank() != 0) return;
    curve_.peak_tensor_bytes = std::max(curve_.peak_tensor_bytes, peak);
    curve_.weights_hash = interleaved(hashes);
  }

 private:
  /// So that the first digits, which a table shows, speak for every engine.
  static std::string interleaved(const std::vector<std::string>& hashes) {
    std::string text;
    for (size_t digit = 0; digit < hashes.at(0).size(); ++digit) {
      for (const std::string& hash : hashes) text += hash[digit];
    }
    return text;
  }

  void take(int64_t number, const Step& step) {
    const auto start = std::chrono::steady_clock::now();
    const StepResult result = step();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    if (rank() != 0) return;
    curve_.points.push_back({.step = number,
                             .loss = result.loss,
                             .grad_norm = result.grad_norm,
                             .lr = result.lr,
                             .tokens_per_s = result.weight / seconds.count()});
  }

  Layout layout_;
  int64_t first_step_;
  int64_t last_step_;
  bool saves_;
  bool has_run_ = false;
  Curve& curve_;
};

Curve run_plan(const std::function<void(Trial&)>& loop, const TrialPlan& plan,
               const std::string& folder) {
  Curve curve{.name = plan.name, .is_own = true};
  for (size_t leg = 0; leg < plan.legs.size(); ++leg) {
    run_ranks_as_threads({.ranks = plan.legs[leg].ranks}, [&] {
      LegTrial trial(plan, leg, folder, curve);
      set_num_threads(plan.legs[leg].threads);
      set_default_device(trial.layout().device);
      loop(trial);
      if (!trial.has_run()) fail("verify: the loop must call Trial::run, with its engine and step");
    });
  }
  return curve;
}

}  // namespace
}  // namespace apps

Verification verify(const std::function<void(Trial&)>& loop, const VerifyOptions& options) {
  const std::vector<apps::TrialPlan> plans = apps::trial_matrix(options);
  const apps::Curve reference = apps::run_plan(loop, plans[0], apps::TrialFolder().path());
  Verification verification;
  apps::add_result(verification, reference, reference);
  apps::run_trials(
      verification, reference, {plans.begin() + 1, plans.end()},
      [&](const auto& plan, const auto& folder) { return apps::run_plan(loop, plan, folder); });
  return verification;
}

}  // namespace lockstep

#include "apps/verify/trials.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "apps/compare/study.hpp"
#include "apps/settings/settings.hpp"
#include "lockstep/runtime/memory.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace apps {
namespace {

std::string name_of(const Leg& leg) {
  const Layout& layout = leg.layout;
  std::string name =
      fmt::format("{} rank{}, stage {}", leg.ranks, leg.ranks == 1 ? "" : "s", layout.stage);
  if (leg.threads > 1) name += fmt::format(", {} threads", leg.threads);
  if (layout.offload_optimizer != Offload::none) {
    name += fmt::format(", {} on {}", layout.offload_params == Offload::none ? "optimizer" : "all",
                        spell(layout.offload_optimizer));
  }
  if (layout.recompute.blocks != 0 || !layout.recompute.modules.empty()) name += ", recompute";
  return name;
}

Layout all_offloaded(Offload place, const Recompute& recompute) {
  return {.stage = 3,
          .offload_optimizer = place,
          .offload_params = place,
          .offload_gradients = place,
          .recompute = recompute};
}

double median_speed(const Curve& curve) {
  std::vector<double> speeds;
  for (const Point& point : curve.points) speeds.push_back(point.tokens_per_s.value_or(0));
  std::ranges::sort(speeds);
  return speeds[speeds.size() / 2];
}

std::string outcome_of(const TrialResult& trial) {
  if (!trial.error.empty()) return "failed";
  return trial.difference ? fmt::format("differs at step {}", trial.difference->step) : "same";
}

}  // namespace

std::vector<TrialPlan> trial_matrix(const VerifyOptions& options) {
  if (options.steps < 1 || options.ranks < 2) {
    fail<InputError>("verify needs at least 1 step and 2 ranks, not {} and {}.", options.steps,
                     options.ranks);
  }
  const int ranks = options.ranks;
  std::vector<Leg> legs{{1, 1}, {1, std::max(num_threads(), 2)}};
  if (const Leg recomputed{1, 1, {.recompute = options.recompute}};
      name_of(recomputed) != name_of(legs[0])) {
    legs.push_back(recomputed);
  }
  for (int stage = 0; stage <= 3; ++stage) legs.push_back({ranks, 1, {.stage = stage}});
  legs.push_back({ranks, 1, {.stage = 2, .offload_optimizer = Offload::cpu}});
  legs.push_back({ranks, 1, all_offloaded(Offload::disk, {})});
  legs.push_back({ranks + 1, 1, all_offloaded(Offload::cpu, options.recompute)});

  std::vector<TrialPlan> plans;
  for (Leg& leg : legs) {
    leg.last_step = options.steps;
    plans.push_back({name_of(leg), {leg}});
  }
  const Leg stopped{ranks, 1, {.stage = 3}, (options.steps + 1) / 2};
  plans.push_back({fmt::format("{}, resumed on 1 rank", name_of(stopped)), {stopped, legs[0]}});
  return plans;
}

TrialFolder::TrialFolder() {
  const char* parent = std::getenv("TMPDIR");
  path_ = std::filesystem::absolute(parent != nullptr && *parent != 0 ? parent : "/tmp") /
          "lockstep-verify-XXXXXX";
  if (mkdtemp(path_.data()) != nullptr) return;
  fail("cannot create {}: {}. Set TMPDIR to a folder with room.", path_, std::strerror(errno));
}

TrialFolder::~TrialFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void add_result(Verification& verification, const Curve& reference, const Curve& curve) {
  if (curve.weights_hash.empty() || curve.points.size() != reference.points.size()) {
    fail("it ended after {} of {} steps", curve.points.size(), reference.points.size());
  }
  const Verdict verdict = judge(reference, curve, {});
  verification.trials.push_back(
      {.layout = curve.name,
       .weights_hash = curve.weights_hash,
       .tokens_per_s = median_speed(curve),
       .peak_tensor_bytes = curve.peak_tensor_bytes,
       .difference = verdict.first_difference,
       .first_tensor = verdict.tensors.empty() ? "" : verdict.tensors[0]});
}

void run_trials(Verification& verification, const Curve& reference,
                const std::vector<TrialPlan>& plans,
                const std::function<Curve(const TrialPlan&, const std::string& folder)>& run) {
  for (const TrialPlan& plan : plans) {
    if (stop_requested()) fail("stopped by a signal, before all trials had run");
    const TrialFolder folder;
    try {
      Curve curve = run(plan, folder.path());
      curve.name = plan.name;
      add_result(verification, reference, curve);
    } catch (const Error& error) {
      verification.trials.push_back({.layout = plan.name, .error = error.what()});
    }
  }
}

}  // namespace apps

bool Verification::passed() const {
  return std::ranges::all_of(
      trials, [](const TrialResult& trial) { return trial.error.empty() && !trial.difference; });
}

std::string Verification::table() const {
  constexpr size_t kHashDigits = 16;
  size_t width = 0;
  for (const TrialResult& trial : trials) width = std::max(width, trial.layout.size());
  const auto row = [&](const auto&... cells) {
    return fmt::format("{1:{0}}  {2:16}  {3:>9}  {4:>12}  {5}\n", width, cells...);
  };
  std::string text = row("layout", "weights hash", "tokens/s", "peak tensors", "bits");
  std::string problems;
  for (const TrialResult& trial : trials) {
    if (!trial.error.empty()) {
      text += row(trial.layout, "", "", "", apps::outcome_of(trial));
      problems += fmt::format("{} failed: {}\n", trial.layout, trial.error);
      continue;
    }
    text += row(trial.layout, trial.weights_hash.substr(0, kHashDigits),
                fmt::format("{:.0f}", trial.tokens_per_s), format_bytes(trial.peak_tensor_bytes),
                apps::outcome_of(trial));
    if (!trial.difference) continue;
    problems += fmt::format("{} differs at {}{}\n", trial.layout, apps::describe(*trial.difference),
                            trial.first_tensor.empty() ? "" : ", first in " + trial.first_tensor);
  }
  if (passed()) problems = fmt::format("all {} trials are identical, bit for bit\n", trials.size());
  return text + "\n" + problems;
}

}  // namespace lockstep

// Which of the settings that differ can explain the first difference.
#include <algorithm>

#include "apps/compare/study.hpp"

namespace lockstep::apps {
namespace {

using Kind = SettingChange::Kind;

/// From worst to best.
enum class Fit : uint8_t { impossible, doubtful, environment, good };

Fit fit_of(const SettingChange& change, const Difference& difference) {
  const std::string& key = change.key;
  const bool is_rate = difference.quantity == "rate";
  const bool precedes_updates = difference.step == 1 && (difference.quantity == "loss" ||
                                                         difference.quantity.starts_with("grad"));
  if (change.kind == Kind::layout) return Fit::impossible;
  if (change.kind == Kind::build || change.kind == Kind::hardware) return Fit::environment;
  // These act through the rate alone, which was still equal unless it is the difference.
  if (key == "steps" || key == "epochs" || key == "optimizer.lr")
    return is_rate ? Fit::good : Fit::impossible;
  const bool shapes_update = key.starts_with("schedule.") || key.starts_with("optimizer.");
  if (shapes_update && precedes_updates) return Fit::impossible;
  if (key.starts_with("schedule.")) return is_rate ? Fit::good : Fit::doubtful;
  const bool shapes_sum = key == "reduce_dtype" || key == "batch.presum";
  if (shapes_sum && precedes_updates && difference.quantity == "loss") return Fit::doubtful;
  return is_rate ? Fit::doubtful : Fit::good;
}

}  // namespace

std::vector<SettingChange> find_changes(const Curve& reference, const Curve& curve,
                                        const std::optional<Difference>& difference) {
  if (!reference.is_own || !curve.is_own) return {};
  const auto value_in = [](const Curve& run, const std::string& key) {
    const auto found = run.settings.find(key);
    return found == run.settings.end() ? "(not recorded)" : found->second.value;
  };
  std::map<std::string, RecordedSetting> all = reference.settings;
  all.insert(curve.settings.begin(), curve.settings.end());
  std::vector<SettingChange> changes;
  for (const auto& [key, setting] : all) {
    SettingChange change{setting.kind, key, value_in(reference, key), value_in(curve, key)};
    if (change.reference_value != change.value) changes.push_back(std::move(change));
  }
  std::ranges::stable_sort(changes, {}, &SettingChange::kind);
  if (!difference) return changes;

  // On CPUs, the arithmetic version alone decides the bits, except for version 1.
  const auto is_portable = [&](const Curve& run) { return value_in(run, "arithmetic") != "1"; };
  const bool only_arithmetic_counts = value_in(reference, "device") == "cpu" &&
                                      value_in(curve, "device") == "cpu" &&
                                      (is_portable(reference) || is_portable(curve));
  const auto fit = [&](const SettingChange& change) {
    const bool is_environment = change.kind == Kind::build || change.kind == Kind::hardware;
    if (only_arithmetic_counts && is_environment && change.key != "arithmetic")
      return Fit::doubtful;
    // A key that an older version lacked has most likely kept its behaviour.
    const bool is_in_both =
        reference.settings.contains(change.key) && curve.settings.contains(change.key);
    return std::min(fit_of(change, *difference), is_in_both ? Fit::good : Fit::doubtful);
  };
  Fit best = Fit::doubtful;
  for (const SettingChange& change : changes) best = std::max(best, fit(change));
  for (SettingChange& change : changes) change.is_likely_cause = fit(change) == best;
  return changes;
}

}  // namespace lockstep::apps

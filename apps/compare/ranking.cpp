// Runs of different recipes, from the best to the worst.
#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "apps/compare/study.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

struct Standing {
  const Curve* run;
  double loss = INFINITY;
  int64_t step = 0;
};

Standing by_validation(const Curve& run) {
  Standing best{&run};
  for (const Point& point : run.points) {
    if (point.validation_loss && *point.validation_loss < best.loss)
      best = {&run, *point.validation_loss, point.step};
  }
  return best;
}

/// One step's loss is noisy, so the last tenth counts.
Standing by_training(const Curve& run) {
  const size_t count = (run.points.size() + 9) / 10;
  double sum = 0;
  for (const Point& point : std::span(run.points).last(count)) sum += point.loss;
  return {&run, std::isnan(sum) ? INFINITY : sum / static_cast<double>(count),
          run.points.back().step};
}

std::string setting_of(const Curve& run, const std::string& key) {
  const auto found = run.settings.find(key);
  return found == run.settings.end() ? "-" : found->second.value;
}

std::set<std::string> varied_keys(const std::vector<const Curve*>& runs) {
  std::set<std::string> keys;
  for (const Curve* run : runs) {
    for (const auto& [key, setting] : run->settings) {
      const bool counts =
          setting.kind == SettingChange::Kind::recipe || setting.kind == SettingChange::Kind::data;
      if (counts && setting.value != setting_of(*runs[0], key)) keys.insert(key);
    }
  }
  return keys;
}

std::string as_columns(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("  {:{}}", row[i], widths[i]);
    table += printable(line.substr(0, line.find_last_not_of(' ') + 1)) + "\n";
  }
  return table;
}

}  // namespace

std::string ranking(const Study& study) {
  std::vector<const Curve*> runs;
  for (const Curve& curve : study.curves) {
    if (curve.is_own) runs.push_back(&curve);
  }
  const std::set<std::string> keys = varied_keys(runs);
  if (keys.empty()) return "";
  const bool has_validation = std::ranges::all_of(runs, [](const Curve* run) {
    return std::ranges::any_of(
        run->points, [](const Point& point) { return point.validation_loss.has_value(); });
  });
  std::vector<Standing> standings;
  standings.reserve(runs.size());
  for (const Curve* run : runs)
    standings.push_back(has_validation ? by_validation(*run) : by_training(*run));
  std::ranges::stable_sort(standings, {}, &Standing::loss);

  std::vector<std::vector<std::string>> rows{{"rank", "run", "loss", "step"}};
  rows[0].insert(rows[0].end(), keys.begin(), keys.end());
  for (const auto& [run, loss, step] : standings) {
    std::vector<std::string> row{std::to_string(rows.size()), run->name,
                                 std::isinf(loss) ? "diverged" : fmt::format("{:.4f}", loss),
                                 std::to_string(step)};
    for (const std::string& key : keys) row.push_back(setting_of(*run, key));
    rows.push_back(std::move(row));
  }
  return fmt::format("ranked by {}{}:\n{}",
                     has_validation ? "the lowest validation loss"
                                    : "the mean training loss of the last tenth of the steps",
                     keys.contains("data hash") ? ", although their data differs" : "",
                     as_columns(rows));
}

}  // namespace lockstep::apps

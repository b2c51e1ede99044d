// Whether another trainer's log would fit better if it were read in another way.
#include <algorithm>
#include <cmath>

#include "apps/compare/study.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

constexpr size_t kFewestSteps = 3;

/// Infinite if they share too few steps to tell.
double mean_gap(const Curve& own, const Curve& log) {
  const std::vector<SharedStep> steps = shared_steps(own, log);
  double sum = 0;
  for (const SharedStep& step : steps) sum += gap_between(step.reference_loss, step.loss);
  return steps.size() < kFewestSteps ? INFINITY : sum / static_cast<double>(steps.size());
}

Curve shifted(Curve log, int64_t steps) {
  for (Point& point : log.points) point.step += steps;
  return log;
}

Curve with_spans(Curve log, bool are_means) {
  int64_t previous = 0;
  for (Point& point : log.points) {
    point.span = are_means ? point.step - previous : 1;
    previous = point.step;
  }
  return log;
}

/// How many of the log's rates are those that the run had `lag` steps earlier, to their printed
/// digits.
int64_t count_equal_rates(const Curve& own, const Curve& log, int64_t lag) {
  return std::ranges::count_if(log.points, [&](const Point& point) {
    const auto ours = std::ranges::lower_bound(own.points, point.step - lag, {}, &Point::step);
    return point.lr && ours != own.points.end() && ours->step == point.step - lag && ours->lr &&
           std::abs(*ours->lr - *point.lr) <= 1e-4 * *point.lr;
  });
}

}  // namespace

std::vector<std::string> notes_on_alignment(const Curve& own, const Curve& log) {
  constexpr double kClearlyBetter = 3;
  const std::pair<Curve, const char*> readings[] = {
      {shifted(log, 1), "its steps seem to be one behind those of {}"},
      {shifted(log, -1), "its steps seem to be one ahead of those of {}"},
      {with_spans(log, true),
       "its losses seem to be means since the entry before, unlike those of {}"},
      {with_spans(log, false), "its losses seem to be those of single steps of {}, and no means"}};
  std::vector<std::string> notes;
  const double present = mean_gap(own, log);
  const auto* best = std::ranges::min_element(
      readings, {}, [&](const auto& each) { return mean_gap(own, each.first); });
  if (const double gap = mean_gap(own, best->first);
      std::isfinite(present) && kClearlyBetter * gap < present) {
    notes.push_back(fmt::format("{}: read so, the mean gap is {:.3g} and not {:.3g}",
                                fmt::format(fmt::runtime(best->second), own.name), gap, present));
  }
  if (count_equal_rates(own, log, 1) >=
      2 * count_equal_rates(own, log, 0) + std::ssize(log.points) / 2 + 1) {
    notes.push_back(
        fmt::format("its rates are one step behind those of {}; schedule.convention=transformers "
                    "gives such rates",
                    own.name));
  }
  return notes;
}

}  // namespace lockstep::apps

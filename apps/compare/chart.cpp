#include "apps/compare/chart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/portable_math.hpp"

namespace lockstep::apps {
namespace {

double decades(double x) { return portable::log(x) / portable::log(10.0); }

using Place = Chart::Place;

struct Extent {
  double low = INFINITY;
  double high = -INFINITY;

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  /// Halves keep the width finite.
  double position_of(double value) const {
    return high / 2 > low / 2 ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0.5;
  }

  /// A few round values inside, at least `least_step` apart.
  std::vector<double> round_values(double least_step) const {
    constexpr int kMost = 6;
    const double rough = std::max(high / kMost - low / kMost, least_step);
    if (!(high > low) || !std::isnormal(rough)) return {low};
    const double decade = portable::pow(10.0, std::floor(decades(rough)));
    double step = decade;
    for (const double factor : {2, 5, 10}) {
      if (step < rough) step = decade * factor;
    }
    std::vector<double> values;
    for (int i = 0; i <= kMost; ++i) {
      const double value = (std::ceil(low / step) + i) * step;
      if (value <= high) values.push_back(value + 0.0);
    }
    return values;
  }
};

std::vector<Place> thinned(const std::vector<Place>& places, int resolution) {
  std::vector<Place> kept;
  for (auto begin = places.begin(); begin != places.end();) {
    const auto end = std::find_if(begin, places.end(), [&](const Place& place) {
      return std::floor(place.x * resolution) > std::floor(begin->x * resolution);
    });
    const auto [low, high] = std::ranges::minmax_element(begin, end, {}, &Place::y);
    kept.push_back(*std::min(low, high));
    if (low != high) kept.push_back(*std::max(low, high));
    begin = end;
  }
  return kept;
}

/// Scales a chart that still holds steps and values. False if it has nothing to show.
bool fit(Chart& chart, const Extent& steps, bool is_logarithmic, int resolution) {
  Extent values;
  for (Chart::Line& line : chart.lines) {
    std::erase_if(line.places, [](const Place& place) { return !std::isfinite(place.y); });
    for (const Place& place : line.places) values.include(place.y);
  }
  if (values.low > values.high) return false;
  if (is_logarithmic) values = {std::floor(values.low), std::ceil(values.high)};
  for (Chart::Line& line : chart.lines) {
    for (Place& place : line.places)
      place = {steps.position_of(place.x), values.position_of(place.y)};
    line.places = thinned(line.places, resolution);
  }
  for (const double step : steps.round_values(1)) {
    chart.x_ticks.push_back({steps.position_of(step), fmt::format("{:.0f}", step)});
  }
  for (const double value : values.round_values(is_logarithmic ? 1 : 0)) {
    chart.y_ticks.push_back({values.position_of(value), is_logarithmic
                                                            ? fmt::format("1e{:.0f}", value)
                                                            : fmt::format("{:.6g}", value)});
  }
  return true;
}

/// A chart for each metric that steps have, and for its validation.
void add_metric_charts(const Study& study, const Extent& training_steps, int resolution,
                       std::vector<Chart>& charts) {
  std::set<std::string> names;
  for (const Curve& curve : study.curves) {
    for (const auto& [name, values] : curve.metrics) {
      if (!name.starts_with(kOfValidation)) names.insert(name);
    }
  }
  for (const std::string& name : names) {
    for (const std::string& key : {name, std::string(kOfValidation) + name}) {
      Chart chart{printable(key) + " by step"};
      Extent steps = training_steps;
      for (size_t run = 0; run < study.curves.size(); ++run) {
        Chart::Line& line = chart.lines.emplace_back(Chart::Line{run});
        if (!study.curves[run].metrics.contains(key)) continue;
        for (const auto& [step, value] : study.curves[run].metrics.at(key)) {
          steps.include(static_cast<double>(step));
          line.places.push_back({static_cast<double>(step), value});
        }
      }
      if (fit(chart, steps, false, resolution)) charts.push_back(std::move(chart));
    }
  }
}

}  // namespace

std::vector<Chart> make_charts(const Study& study, int resolution) {
  Chart losses{"loss by step"};
  Chart gaps{"gap to the first run's loss"};
  Extent steps;
  for (size_t run = 0; run < study.curves.size(); ++run) {
    losses.lines.push_back({run});
    gaps.lines.push_back({run});
    for (const Point& point : study.curves[run].points) {
      steps.include(static_cast<double>(point.step));
      losses.lines[run].places.push_back({static_cast<double>(point.step), point.loss});
    }
    for (const SharedStep& shared : shared_steps(study.curves[0], study.curves[run])) {
      gaps.lines[run].places.push_back({static_cast<double>(shared.point->step),
                                        decades(gap_between(shared.reference_loss, shared.loss))});
    }
  }
  std::vector<Chart> charts;
  if (fit(losses, steps, false, resolution)) charts.push_back(std::move(losses));
  if (fit(gaps, steps, true, resolution)) charts.push_back(std::move(gaps));
  add_metric_charts(study, steps, resolution, charts);
  return charts;
}

}  // namespace lockstep::apps

// Curves with their verdicts, and the ways to show them.
#pragma once

#include "apps/compare/curve.hpp"

namespace lockstep::apps {

struct Study {
  std::vector<Curve> curves;
  std::optional<double> tolerance;
  std::vector<Verdict> verdicts;
};

/// A step that two curves share. Where one has a mean over several steps, the other's loss is the
/// mean over the same.
struct SharedStep {
  const Point* reference;
  const Point* point;
  double reference_loss;
  double loss;
};
std::vector<SharedStep> shared_steps(const Curve& reference, const Curve& curve);

/// 0 for equal values, NaNs too; infinite if they differ and one is not finite.
double gap_between(double first, double second);

Verdict judge(const Curve& reference, const Curve& curve, std::optional<double> tolerance);
std::vector<SettingChange> find_changes(const Curve& reference, const Curve& curve,
                                        const std::optional<Difference>& difference);

/// Such as "step 3, loss: 2.5 against 2.25 (gap 0.25)".
std::string describe(const Difference& difference);
const char* to_string(SettingChange::Kind kind);
/// A headline, and indented lines of detail.
std::string describe(const Study& study, const Verdict& verdict);

/// A table of the run folders with the keys that differ; empty if all have one recipe.
std::string ranking(const Study& study);
/// Says how the log's steps, means or rates fail to line up with those of a run, if they seem to.
std::vector<std::string> notes_on_alignment(const Curve& own, const Curve& log);
std::string terminal_plot(const Study& study, int columns, bool graphics);
std::string html_page(const Study& study);
std::string svg_picture(const Study& study);

/// `text` without the control characters that a terminal would obey.
std::string printable(std::string text);

}  // namespace lockstep::apps

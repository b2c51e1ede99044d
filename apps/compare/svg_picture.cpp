#include <fmt/core.h>

#include <algorithm>

#include "apps/compare/chart.hpp"
#include "apps/config/words.hpp"

namespace lockstep::apps {
namespace {

constexpr int kWidth = 720;
constexpr int kLeft = 56;
constexpr int kPlotWidth = kWidth - kLeft - 24;
constexpr int kPlotHeight = 170;
constexpr int kAbove = 32;
constexpr int kPanelHeight = kAbove + kPlotHeight + 26;
constexpr int kLegendRow = 19;
constexpr int kDash = 14;
constexpr const char* kColours[] = {"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                    "#56b4e9", "#d55e00", "#555555", "#8c6bb1"};

struct Stroke {
  size_t run = 0;
  std::string label;
  std::string style;
};

std::string text_at(double x, double y, const char* anchor, const std::string& text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    if (letter == '<' || letter == '>' || letter == '&') {
      escaped += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      escaped += letter;
    }
  }
  return fmt::format("<text x=\"{:.0f}\" y=\"{:.0f}\" text-anchor=\"{}\">{}</text>\n", x, y, anchor,
                     escaped);
}

/// "run-{1, 2}" for "run-1" and "run-2".
std::string abridged(std::vector<std::string> names) {
  if (names.size() == 1) return names[0];
  std::string prefix = names[0];
  for (const std::string& name : names) {
    while (!name.starts_with(prefix)) prefix.pop_back();
  }
  prefix.erase(prefix.find_last_of("/-_") + 1);
  for (std::string& name : names) name.erase(0, prefix.size());
  return fmt::format("{}{{{}}}", prefix, join(names));
}

/// Runs that agree with their reference from start to end share a colour. If all do, each gets its
/// own again, and they take turns along the one line.
std::vector<Stroke> choose_strokes(const Study& study) {
  std::map<size_t, std::vector<std::string>> groups{{0, {study.curves[0].name}}};
  for (const Verdict& verdict : study.verdicts) {
    const Curve& curve = study.curves[verdict.run];
    const bool is_twin = !study.tolerance && !verdict.first_difference &&
                         curve.points.size() == study.curves[verdict.reference].points.size();
    groups[is_twin ? verdict.reference : verdict.run].push_back(curve.name);
  }
  std::vector<Stroke> strokes;
  const auto colour = [&] { return kColours[strokes.size() % std::size(kColours)]; };
  if (groups.size() > 1) {
    for (const auto& [run, names] : groups) {
      strokes.push_back({run, abridged(names) + (names.size() > 1 ? ": identical" : ""),
                         fmt::format(R"(stroke="{}" stroke-width="1.3")", colour())});
    }
    return strokes;
  }
  const size_t period = kDash * study.curves.size();
  for (size_t run = 0; run < study.curves.size(); ++run) {
    strokes.push_back(
        {run, study.curves[run].name + (run > 0 ? ": identical, bit for bit" : ""),
         fmt::format(
             R"(stroke="{}" stroke-width="2.5" stroke-dasharray="{} {}" stroke-dashoffset="{}")",
             colour(), kDash, period - kDash, period - run * kDash)});
  }
  return strokes;
}

std::string panel(const Chart& chart, const std::vector<Stroke>& strokes, int top) {
  const auto x_of = [](double x) { return kLeft + x * kPlotWidth; };
  const auto y_of = [&](double y) { return top + kAbove + (1 - y) * kPlotHeight; };
  std::string text = text_at(kLeft, top + kAbove - 12, "start", chart.title);
  for (const auto& [y, label] : chart.y_ticks) {
    text +=
        fmt::format("<path d=\"M{} {:.1f}h{}\" stroke=\"#ddd\"/>\n", kLeft, y_of(y), kPlotWidth);
    text += text_at(kLeft - 8, y_of(y) + 4, "end", label);
  }
  for (const auto& [x, label] : chart.x_ticks)
    text += text_at(x_of(x), y_of(0) + 18, "middle", label);
  for (const Stroke& stroke : strokes) {
    std::string points;
    for (const auto& [x, y] : chart.lines[stroke.run].places) {
      points += fmt::format("{:.1f},{:.1f} ", x_of(x), y_of(y));
    }
    text += fmt::format("<polyline fill=\"none\" {} points=\"{}\"/>\n", stroke.style, points);
  }
  return text;
}

}  // namespace

std::string svg_picture(const Study& study) {
  const std::vector<Stroke> strokes = choose_strokes(study);
  std::string body;
  int top = 0;
  for (const Chart& chart : make_charts(study, kPlotWidth / 2)) {
    body += panel(chart, strokes, top);
    top += kPanelHeight;
  }
  for (size_t i = 0; i < strokes.size(); ++i) {
    top += kLegendRow;
    body += fmt::format("<path d=\"M{} {}h20\" stroke=\"{}\" stroke-width=\"3\"/>\n", kLeft,
                        top - 4, kColours[i % std::size(kColours)]);
    body += text_at(kLeft + 28, top, "start", strokes[i].label);
  }
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} "
      "{1}\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#333\">\n"
      "<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{2}</svg>\n",
      kWidth, top + kLegendRow, body);
}

}  // namespace lockstep::apps

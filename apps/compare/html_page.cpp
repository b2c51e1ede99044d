// Fills page.html with the runs as JSON. The page's script sets all of it as text, never as markup.
#include <fmt/core.h>

#include <cmath>

#include "apps/compare/study.hpp"
#include "apps/config/words.hpp"

namespace lockstep::apps {
namespace {

constexpr std::string_view kPage =
#include "page.inc"
    ;
constexpr std::string_view kSlot = "{{runs}}";

std::string json_text(const std::string& text) {
  std::string json = "\"";
  for (const unsigned char byte : text) {
    // An escaped "<" cannot end the script element.
    const bool is_special = byte < ' ' || byte == '"' || byte == '\\' || byte == '<';
    json += is_special ? fmt::format("\\u{:04x}", byte) : std::string(1, static_cast<char>(byte));
  }
  return json + '"';
}

/// Seven digits keep the page small, and are enough for all but the loss.
std::string json_number(double value, bool is_exact) {
  if (std::isnan(value)) return "\"NaN\"";
  if (std::isinf(value)) return value > 0 ? "\"Infinity\"" : "\"-Infinity\"";
  return is_exact ? fmt::format("{}", value) : fmt::format("{:.7g}", value);
}

/// Values by step. A step is kept as its distance from the one before.
class Series {
 public:
  explicit Series(bool is_exact = false) : is_exact_(is_exact) {}

  void add(int64_t step, std::optional<double> value) {
    if (!value) return;
    json_ += fmt::format("{}{},{}", json_.empty() ? "" : ",", step - step_,
                         json_number(*value, is_exact_));
    step_ = step;
  }
  std::string json() const { return "[" + json_ + "]"; }

 private:
  bool is_exact_;
  int64_t step_ = 0;
  std::string json_;
};

std::string run_json(const Curve& curve, const Curve& first) {
  Series loss(true);
  for (const Point& point : curve.points) loss.add(point.step, point.loss);
  Series difference;
  if (&curve != &first) {
    for (const SharedStep& shared : shared_steps(first, curve)) {
      const bool is_equal = gap_between(shared.reference_loss, shared.loss) == 0;
      difference.add(shared.point->step, is_equal ? 0 : shared.loss - shared.reference_loss);
    }
  }
  std::string json = fmt::format(R"({{"name":{},"loss":{},"difference":{})", json_text(curve.name),
                                 loss.json(), difference.json());
  for (const auto& [name, member] : {std::pair{"validation", &Point::validation_loss},
                                     {"norm", &Point::grad_norm},
                                     {"rate", &Point::lr},
                                     {"speed", &Point::tokens_per_s},
                                     {"tensors", &Point::peak_tensor_bytes},
                                     {"resident", &Point::resident_bytes}}) {
    Series series;
    for (const Point& point : curve.points) series.add(point.step, point.*member);
    json += fmt::format(R"(,"{}":{})", name, series.json());
  }
  std::vector<std::string> metrics;
  for (const auto& [name, values] : curve.metrics) {
    Series series;
    for (const auto& [step, value] : values) series.add(step, value);
    metrics.push_back(fmt::format("[{},{}]", json_text(name), series.json()));
  }
  return json + R"(,"metrics":[)" + join(metrics) + "]}";
}

/// A row for each setting that is not the same in all runs: its kind, its key, and the values.
std::string settings_json(const Study& study) {
  std::map<std::pair<SettingChange::Kind, std::string>, bool> causes;
  for (const Verdict& verdict : study.verdicts) {
    for (const SettingChange& change : verdict.changes) {
      causes[{change.kind, change.key}] |= change.is_likely_cause;
    }
  }
  std::vector<std::string> rows;
  for (const auto& [setting, is_cause] : causes) {
    std::vector<std::string> values;
    for (const Curve& curve : study.curves) {
      const auto found = curve.settings.find(setting.second);
      values.push_back(json_text(found == curve.settings.end() ? "" : found->second.value));
    }
    rows.push_back(fmt::format(R"({{"kind":"{}","key":{},"cause":{},"values":[{}]}})",
                               to_string(setting.first), json_text(setting.second), is_cause,
                               join(values)));
  }
  return join(rows);
}

}  // namespace

std::string html_page(const Study& study) {
  std::vector<std::string> runs;
  for (const Curve& curve : study.curves) runs.push_back(run_json(curve, study.curves[0]));
  std::vector<std::string> verdicts;
  for (const Verdict& verdict : study.verdicts) {
    verdicts.push_back(fmt::format(R"({{"step":{},"text":{}}})",
                                   verdict.first_difference ? verdict.first_difference->step : 0,
                                   json_text(describe(study, verdict))));
  }
  const size_t slot = kPage.find(kSlot);
  return fmt::format(R"({}{{"verdicts":[{}],"settings":[{}],"runs":[{}]}}{})",
                     kPage.substr(0, slot), join(verdicts), settings_json(study), join(runs),
                     kPage.substr(slot + kSlot.size()));
}

}  // namespace lockstep::apps

// From another trainer's table to a curve. What could be read in two ways is refused or noted.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <set>

#include "apps/compare/curve.hpp"
#include "apps/compare/log_table.hpp"
#include "apps/config/numbers.hpp"
#include "apps/config/words.hpp"
#include "lockstep/data/text.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

constexpr int64_t kMaxLogBytes = 128 << 20;
constexpr size_t kMaxNamesShown = 12;

bool has(const std::string& text, char letter) { return text.find(letter) != std::string::npos; }

bool is_one_of(std::string text, std::initializer_list<std::string_view> words) {
  for (char& letter : text) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return std::ranges::find(words, text) != words.end();
}

bool says_missing(const std::string& cell) {
  return is_one_of(cell, {"na", "n/a", "#n/a", "null", "none", "-"});
}

/// The column that serves a role best.
class ChosenColumn {
 public:
  ChosenColumn(const LogTable& table, Role role) : table_(table) {
    int best = INT32_MAX;
    for (const auto& [name, column] : table.columns) {
      if (!column.meaning || column.meaning->role != role || column.cells.empty()) continue;
      if (column.meaning->precedence > best) continue;
      if (column.meaning->precedence < best) names.clear();
      best = column.meaning->precedence;
      names.push_back(quote(name));
      cells_ = &column.cells;
    }
    has_decimal_commas_ =
        cells_ != nullptr && table.may_have_decimal_commas &&
        std::ranges::none_of(*cells_, [](const auto& cell) { return has(cell.second, '.'); });
  }

  explicit operator bool() const { return cells_ != nullptr; }

  /// Empty where the row has no cell.
  std::string text(size_t row) const {
    return cells_ != nullptr && cells_->contains(row) ? cells_->at(row) : "";
  }

  std::optional<double> number(size_t row) const {
    std::string cell = text(row);
    if (is_one_of(cell, {"nan", "-nan", "inf", "-inf", "infinity", "-infinity"})) {
      return std::strtod(cell.c_str(), nullptr);
    }
    if (has_decimal_commas_) std::ranges::replace(cell, ',', '.');
    return parse_number(cell);
  }

  [[noreturn]] void reject(size_t row, const std::string& problem) const {
    table_.reject(row, fmt::format("{} is {}, {}", names.back(), quote(text(row)), problem));
  }

  std::vector<std::string> names;  // quoted; several if they serve equally well

 private:
  const LogTable& table_;
  const std::map<size_t, std::string>* cells_ = nullptr;
  bool has_decimal_commas_ = false;
};

ChosenColumn choose_loss(const LogTable& table) {
  ChosenColumn loss(table, Role::loss);
  if (loss.names.size() == 1) return loss;
  if (loss) {
    fail<InputError>("{} has several losses: {}. Choose one with --column.", table.file,
                     join(loss.names, " and "));
  }
  std::vector<std::string> names;
  for (const auto& [name, column] : table.columns) {
    if (names.size() < kMaxNamesShown) names.push_back(quote(name));
  }
  if (names.empty()) fail<InputError>("{} holds no step yet. Compare it once it does.", table.file);
  fail<InputError>("{} has no values of {}; it has {}. Name the loss with --column.", table.file,
                   table.loss_column.empty() ? "a training loss" : quote(table.loss_column),
                   join(names, " and "));
}

int64_t step_in(const ChosenColumn& steps, size_t row) {
  constexpr int64_t kMaxStep = int64_t{1} << 53;
  constexpr size_t kGroup = 3;
  std::string cell = steps.text(row);
  if (cell.size() > kGroup + 1 && has(",.", cell[cell.size() - kGroup - 1])) {
    steps.reject(row, "whose mark may or may not group thousands. Write steps as plain integers.");
  }
  std::ranges::replace(cell, ',', '.');
  const std::optional<int64_t> step = parse_integer(cell);
  if (step && *step >= 0 && *step < kMaxStep) return *step;
  steps.reject(row, "but must be a whole number of at least 0. Mend the row, or remove it.");
}

/// A log that goes back was resumed, and its later rows count. One that never rises runs backwards.
void put_in_order(Curve& curve) {
  std::vector<Point>& points = curve.points;
  const auto by_step = [](const Point& a, const Point& b) { return a.step < b.step; };
  if (std::is_sorted(points.rbegin(), points.rend(), by_step)) std::ranges::reverse(points);
  std::map<int64_t, Point> latest;
  for (const Point& point : points) latest[point.step] = point;
  if (latest.size() < points.size()) {
    curve.notes.push_back(fmt::format("{} rows repeat a step, as after a resume; the later count",
                                      points.size() - latest.size()));
  }
  points.clear();
  for (const auto& [step, point] : latest) points.push_back(point);
}

/// Spreadsheets and pandas write a NaN as an empty cell, so a run that blew up would just seem
/// short.
int64_t count_steps_without_loss(const LogTable& table, const ChosenColumn& steps,
                                 const ChosenColumn& losses) {
  std::set<std::string> lacking;
  for (size_t row = 0; row < table.places.size(); ++row) {
    if (losses.text(row).empty() && !steps.text(row).empty()) lacking.insert(steps.text(row));
  }
  for (size_t row = 0; row < table.places.size() && !lacking.empty(); ++row) {
    if (!losses.text(row).empty()) lacking.erase(steps.text(row));
  }
  return std::ssize(lacking);
}

void read_points(const LogTable& table, Curve& curve) {
  const ChosenColumn losses = choose_loss(table);
  const ChosenColumn steps(table, Role::step);
  const ChosenColumn norms(table, Role::grad_norm);
  const ChosenColumn rates(table, Role::lr);
  const ChosenColumn speeds(table, Role::tokens_per_s);
  int64_t missing = 0;
  for (size_t row = 0; row < table.places.size(); ++row) {
    if (losses.text(row).empty()) continue;
    // Without one of several means, the next would seem to span its steps too.
    if (says_missing(losses.text(row)) && !table.losses_are_means) {
      ++missing;
      continue;
    }
    const std::optional<double> loss = losses.number(row);
    if (!loss)
      losses.reject(row, "but must be a number such as 2.5, with one kind of decimal mark.");
    const int64_t step = steps ? step_in(steps, row) : std::ssize(curve.points) + missing + 1;
    if (!curve.points.empty() && curve.points.back().step == step) {
      if (curve.points.back().loss == *loss) continue;
      steps.reject(row, "as in the row before, but with another loss. Keep one row a step.");
    }
    curve.points.push_back({.step = step,
                            .loss = *loss,
                            .grad_norm = norms.number(row),
                            .lr = rates.number(row),
                            .tokens_per_s = speeds.number(row)});
  }
  if (curve.points.empty()) {
    fail<InputError>("{} has no value under {}. Log the loss.", table.file, losses.names[0]);
  }
  if (!is_one_of(losses.names[0], {"'loss'"}) && table.loss_column.empty()) {
    curve.notes.push_back("the loss is taken from " + losses.names[0]);
  }
  if (!table.losses_are_means) missing += count_steps_without_loss(table, steps, losses);
  if (missing > 0) {
    curve.notes.push_back(fmt::format("steps left out, since they have no loss: {}", missing));
  }
  if (!steps) curve.notes.emplace_back("no column is named step, so its rows are steps 1, 2, ...");
}

/// Lightning counts from 0, and logs after every n steps: 49, 99, 149, ...
bool is_like_lightnings(const LogTable& table, const Curve& curve) {
  const int64_t period = curve.points[0].step + 1;
  return table.columns.contains("epoch") && !table.losses_are_means && curve.points.size() > 1 &&
         std::ranges::all_of(curve.points,
                             [&](const Point& point) { return (point.step + 1) % period == 0; });
}

void span_the_gaps(Curve& curve) {
  int64_t previous = 0;
  for (Point& point : curve.points) {
    point.span = point.step - previous;
    previous = point.step;
  }
  if (previous == std::ssize(curve.points)) return;
  curve.notes.emplace_back("each loss is a mean since the entry before, and is compared as such");
}

}  // namespace

Curve read_log(const std::string& file, const std::string& loss_column) {
  std::error_code has_no_size;  // a pipe, or what read_text reports
  const uintmax_t bytes = std::filesystem::file_size(file, has_no_size);
  if (!has_no_size && bytes > kMaxLogBytes) {
    fail<InputError>("{} has {} bytes, but a log has at most {}. Keep only its step and loss.",
                     file, bytes, kMaxLogBytes);
  }
  const std::string text = read_text(file, kMaxLogBytes);
  const std::string_view content = trim(text);
  if (content.empty()) fail<InputError>("{} is empty. Compare it once it holds a step.", file);
  LogTable table{.file = file, .loss_column = loss_column};
  const bool is_json =
      content[0] == '{' || content[0] == '[' || file.ends_with(".json") || file.ends_with(".jsonl");
  if (is_json) {
    parse_json_log(text, table);
  } else if (!parse_printed_log(text, table)) {
    parse_csv(text, table);
  }
  table.losses_are_means |=
      table.columns.contains("current_steps") && table.columns.contains("total_steps");

  Curve curve{.name = file, .notes = table.notes};
  read_points(table, curve);
  put_in_order(curve);
  if (curve.points[0].step == 0 || table.counts_from_zero || is_like_lightnings(table, curve)) {
    for (Point& point : curve.points) ++point.step;
    curve.notes.emplace_back("it counts from 0, so its step 0 is step 1 here");
  }
  if (table.losses_are_means) span_the_gaps(curve);
  return curve;
}

}  // namespace lockstep::apps

#include <algorithm>
#include <filesystem>
#include <set>

#include "apps/compare/study.hpp"
#include "apps/train/run_file.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace apps {
namespace {

namespace fs = std::filesystem;

Curve read_curve(const std::string& path, const std::string& loss_column) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return read_log(path, loss_column);
  for (const char* name :
       {"trainer_state.json", "trainer_log.jsonl", "metrics.csv", "main.log", "log.txt"}) {
    const fs::path log = fs::path(path) / name;
    if (!holds_run(path) && fs::exists(log, error)) return read_log(log, loss_column);
  }
  return read_run(path);
}

/// A folder that holds run folders stands for those.
std::vector<std::string> with_sweeps_opened(const std::vector<std::string>& paths) {
  std::vector<std::string> all;
  for (const std::string& path : paths) {
    std::set<std::string> inner;
    std::error_code is_no_folder;
    for (const fs::directory_entry& entry : fs::directory_iterator(path, is_no_folder)) {
      if (holds_run(entry.path())) inner.insert(entry.path());
    }
    if (inner.empty() || holds_run(path)) inner = {path};
    all.insert(all.end(), inner.begin(), inner.end());
  }
  return all;
}

bool are_twins(const Curve& first, const Curve& second) {
  return !first.weights_hash.empty() && first.weights_hash == second.weights_hash &&
         first.points.size() == second.points.size() && !judge(first, second, {}).first_difference;
}

Verdict verdict_on(const Study& study, size_t run) {
  const Curve& curve = study.curves[run];
  size_t reference = 0;
  while (reference < run && !are_twins(study.curves[reference], curve)) ++reference;
  if (reference == run) reference = 0;

  const Curve& other = study.curves[reference];
  Verdict verdict = judge(other, curve, study.tolerance);
  if (verdict.shared_steps == 0) {
    fail<InputError>(
        "{} (steps {} to {}) and {} (steps {} to {}) share no step. Check that both count "
        "optimizer steps, and log the same ones.",
        other.name, other.points.front().step, other.points.back().step, curve.name,
        curve.points.front().step, curve.points.back().step);
  }
  verdict.run = run;
  verdict.reference = reference;
  return verdict;
}

}  // namespace
}  // namespace apps

Comparison::Comparison(const std::vector<std::string>& paths, const CompareOptions& options) {
  const std::vector<std::string> runs = apps::with_sweeps_opened(paths);
  if (runs.size() < 2) {
    fail<InputError>("compare needs two runs or more, but got {}. Name run folders or logs.",
                     runs.size());
  }
  if (options.tolerance && !(*options.tolerance >= 0)) {
    fail<InputError>("the tolerance is {}, but must be at least 0.", *options.tolerance);
  }
  auto study = std::make_shared<apps::Study>(apps::Study{.tolerance = options.tolerance});
  for (const std::string& path : runs) {
    study->curves.push_back(apps::read_curve(path, options.loss_column));
  }
  for (size_t run = 1; run < runs.size(); ++run) {
    study->verdicts.push_back(apps::verdict_on(*study, run));
  }
  for (const Verdict& verdict : study->verdicts) {
    apps::Curve* own = &study->curves[verdict.reference];
    apps::Curve* log = &study->curves[verdict.run];
    if (!verdict.first_difference || own->is_own == log->is_own) continue;
    if (log->is_own) std::swap(own, log);
    for (std::string& note : apps::notes_on_alignment(*own, *log))
      log->notes.push_back(std::move(note));
  }
  study_ = std::move(study);
}

bool Comparison::agree() const {
  return std::ranges::none_of(verdicts(),
                              [](const Verdict& one) { return one.first_difference.has_value(); });
}

const std::vector<Verdict>& Comparison::verdicts() const { return study_->verdicts; }

std::string Comparison::report() const {
  std::string text;
  for (const Verdict& verdict : verdicts()) text += apps::describe(*study_, verdict);
  return text + apps::ranking(*study_);
}

std::string Comparison::notes() const {
  std::string text;
  for (const apps::Curve& curve : study_->curves) {
    for (const std::string& note : curve.notes) {
      text += apps::printable(fmt::format("note: {}: {}", curve.name, note)) + '\n';
    }
  }
  return text;
}

std::string Comparison::plot(int columns, bool graphics) const {
  return apps::terminal_plot(*study_, columns, graphics);
}

std::string Comparison::html() const { return apps::html_page(*study_); }
std::string Comparison::svg() const { return apps::svg_picture(*study_); }

}  // namespace lockstep

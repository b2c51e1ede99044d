#include "apps/train/run_folder.hpp"

#include <thread>

#include "apps/settings/settings.hpp"
#include "apps/train/metrics_file.hpp"
#include "apps/train/run_file.hpp"
#include "dist/launch/restarts.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep::apps {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kSummary = "summary.json";

[[noreturn]] void fail_taken(const fs::path& folder) {
  fail<InputError>(
      "{} exists already, and a run never overwrites anything. Give another --out, or --resume "
      "to continue a run there.",
      folder.string());
}

fs::path make_folder(const TrainOptions& options) {
  try {
    if (!options.out.empty()) {
      const fs::path out = options.out;
      const bool is_free = !fs::exists(out) || (fs::is_directory(out) && fs::is_empty(out));
      if (!is_free && !options.resume) fail_taken(out);
      if (!is_free && !fs::exists(out / kMetrics) && !holds_run(out)) {
        fail<InputError>("{} is not empty, but holds no run to resume. Give another --out.",
                         options.out);
      }
      fs::create_directories(out);
      return options.out;
    }
    fs::create_directories("runs");
    for (int64_t number = 1;; ++number) {
      fs::path folder = fmt::format("runs/{}-{}", options.name, number);
      if (!fs::exists(folder) && fs::create_directory(folder)) return folder;
    }
  } catch (const fs::filesystem_error& error) {
    fail<InputError>("cannot create the run folder {}: {}. Give another --out.",
                     error.path1().string(), error.code().message());
  }
}

File open_and_lock(const fs::path& folder) {
  File metrics = [&] {
    try {
      return File::open_log(folder / kMetrics);
    } catch (const Error& error) {
      fail<InputError>("cannot write in the run folder {}. Give another --out. ({})",
                       folder.string(), error.what());
    }
  }();
  // The ranks of a run that was just killed may take a moment to end.
  constexpr int kTries = 100;
  for (int tries = 0; !metrics.try_lock(); ++tries) {
    if (tries == kTries) {
      fail<InputError>("{} is in use by another run. Stop that one, or give another --out.",
                       folder.string());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return metrics;
}

}  // namespace

RunFolder::RunFolder(fs::path path, std::string data_hash)
    : path_(std::move(path)),
      held_(path_),
      data_hash_(std::move(data_hash)),
      metrics_(open_and_lock(path_)) {}

RunFolder RunFolder::open(const TrainOptions& options, const Config& config, const Task& task) {
  if (options.resume && options.out.empty()) {
    fail<InputError>("--resume needs --out, the folder of the run to continue.");
  }
  if (options.accept_changes && !options.resume) {
    fail<InputError>("--accept-changes has no meaning without --resume. Add that, or drop it.");
  }
  const fs::path folder = make_folder(options);
  RunFolder run(folder, task.data_hash);
  run.is_restarted_ = dist::folder_of_earlier_start().has_value();
  // run.json is written last, so a run that was killed before that has not begun.
  run.is_resumed_ =
      holds_run(run.path_) || run.metrics_.size() > 0 || fs::exists(run.path_ / "checkpoints");
  if (run.is_resumed_) {
    if (!options.resume) fail_taken(run.path_);
    run.compare_with_earlier(options, config, task);
    return run;
  }
  if (options.resume) {
    print_message("{} holds no run yet, so this one starts afresh\n", run.path_.string());
  }
  dist::hold_folder_for_restart(run.present_path());
  run.start(config, task);
  return run;
}

std::string RunFolder::present_path() const {
  std::error_code is_gone;
  return fs::equivalent(path_, held_path(), is_gone) ? path_.string()
                                                     : with_present_names(held_.path());
}

void RunFolder::start(const Config& config, const Task& task) const {
  sync_path(path_ / "..");
  replace_file(path_ / "config.yaml", config.to_yaml());
  start_run_file(path_, config, task);
}

void RunFolder::compare_with_earlier(const TrainOptions& options, const Config& config,
                                     const Task& task) {
  accepted_changes_ = changes_from_run(path_, config, task);
  if (!accepted_changes_.empty() && !options.accept_changes) {
    fail<InputError>("the run in {} has another recipe or other data:{}\n{}", path_.string(),
                     accepted_changes_, kRemedyForChanges);
  }
}

void RunFolder::continue_after(int64_t step, int64_t last_step, const Config& config,
                               const Task& task) {
  if (!is_resumed_) return;
  if (step > 0) {
    print_message("resuming after step {}\n", step);
  } else {
    const int64_t reached = metrics_up_to(metrics_.path(), INT64_MAX).step;
    if (fs::exists(path_ / kSummary) ||
        (!is_restarted_ &&
         !read_checkpoint_settings(read_run_config(path_)).may_precede_first(reached))) {
      fail<InputError>(
          "the run in {} reached step {}, but has no checkpoint to resume from. Restore its "
          "checkpoints from a copy, or start again with another --out.",
          path_.string(), reached);
    }
    if (reached > 0) {
      print_message(
          "warning: the run ended after step {}, before its first checkpoint; repeating it "
          "from step 1\n",
          reached);
    }
  }
  // First, since the task may still refuse the changes.
  if (!accepted_changes_.empty()) record_changes(path_, step, accepted_changes_, config, task);
  record_environment(path_, step);
  const MetricsPrefix kept = metrics_up_to(metrics_.path(), step);
  if (kept.step < step) {
    print_message("warning: {} lacks steps {} to {}\n", metrics_.path(), kept.step + 1, step);
  }
  if (step < last_step || kept.bytes < metrics_.size()) remove_path(path_ / kSummary);
  metrics_.truncate(kept.bytes);
  record_new_keys(path_, config, task);
  replace_file(path_ / "config.yaml", config.to_yaml());
  dist::hold_folder_for_restart(present_path());
}

void RunFolder::append(const StepRecord& record) {
  metrics_.append(metrics_line(record));
  took_steps_ = true;
}

void RunFolder::write_summary(const TrainSummary& summary) const {
  if (!took_steps_ && fs::exists(held_path() / kSummary)) return;
  replace_file(held_path() / kSummary, summary_text(summary, data_hash_));
}

}  // namespace lockstep::apps

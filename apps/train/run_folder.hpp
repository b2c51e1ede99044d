#pragma once

#include <filesystem>

#include "apps/train/step_record.hpp"
#include "lockstep/apps/trainer.hpp"
#include "runtime/io/file.hpp"
#include "runtime/io/held_folder.hpp"

namespace lockstep {
class JsonField;
}  // namespace lockstep

namespace lockstep::apps {

/// In run.json: where a resumed run went on with another build or hardware.
constexpr const char* kLaterEnvironments = "later_environments";

/// The files of a run, as docs/command.md describes them. Only rank 0 has one.
class RunFolder {
 public:
  static constexpr int kFormatVersion = 1;

  /// Claims a new or empty folder, and writes all that is known before the first step. To resume,
  /// it also takes one that holds a run of this recipe, and changes nothing yet. No other run can
  /// open the folder while this object lives.
  static RunFolder open(const TrainOptions& options, const Config& config, const Task& task);

  /// Makes the files those of a run that has just taken `step`, and will go on to `last_step`.
  void continue_after(int64_t step, int64_t last_step, const Config& config, const Task& task);

  /// As it was given; the same folder wherever it is moved; and its name now.
  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path held_path() const { return held_.path(); }
  std::string present_path() const;

  void append(const StepRecord& record);
  void sync_metrics() const { metrics_.sync(); }
  /// If no step was taken, one that exists stays.
  void write_summary(const TrainSummary& summary) const;

 private:
  RunFolder(std::filesystem::path path, std::string data_hash);

  void start(const Config& config, const Task& task) const;
  void compare_with_earlier(const TrainOptions& options, const Config& config, const Task& task);

  std::filesystem::path path_;
  HeldFolder held_;
  std::string data_hash_;
  File metrics_;  // also the lock
  bool is_resumed_ = false;
  bool is_restarted_ = false;
  bool took_steps_ = false;
  std::string accepted_changes_;
};

/// All that a resumed run must share with its beginning.
std::map<std::string, std::string> recipe_with_data(const Config& config, const Task& task);

/// The version that run.json, summary.json or one of the later environments records.
int64_t arithmetic_of(const JsonField& environment);

bool holds_run(const std::filesystem::path& folder);

/// The Task::base_hash of the run in `folder`.
std::string read_base_hash(const std::filesystem::path& folder);

/// After which the run was resumed on other data; 0 if it never was.
int64_t last_step_on_earlier_data(const std::filesystem::path& folder);
/// The same for any accepted change.
int64_t last_step_of_earlier_recipe(const std::filesystem::path& folder);

/// Both throw InputError if `folder` holds no run of a known format.
void require_run_folder(const std::filesystem::path& folder);
Config read_run_config(const std::filesystem::path& folder);
/// A run whose config lacks this key has version 1.
inline constexpr const char* kDataVersion = "data.version";

}  // namespace lockstep::apps

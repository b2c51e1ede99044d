#pragma once

#include <filesystem>

#include "apps/train/step_record.hpp"
#include "lockstep/apps/trainer.hpp"
#include "runtime/io/file.hpp"
#include "runtime/io/held_folder.hpp"

namespace lockstep::apps {

/// Ends the refusal to resume under another recipe.
inline constexpr std::string_view kRemedyForChanges =
    "Undo that, or add --accept-changes to go on with the new values.";

/// The files of a run, as docs/command.md describes them. Only rank 0 has one.
class RunFolder {
 public:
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

}  // namespace lockstep::apps

#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>

#include "apps/train/step_record.hpp"
#include "lockstep/apps/trainer.hpp"

namespace lockstep::apps {

/// The files of a run, as docs/command.md describes them. Only rank 0 has one.
class RunFolder {
 public:
  static constexpr int kFormatVersion = 1;

  /// Claims a new or empty folder, and writes all that is known before the first step.
  static RunFolder create(const TrainOptions& options, const Config& config, const Task& task);

  const std::filesystem::path& path() const { return path_; }

  void append(const StepRecord& record);
  void write_summary(const TrainSummary& summary) const;

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  RunFolder(std::filesystem::path path, std::string data_hash);

  std::filesystem::path path_;
  std::string data_hash_;
  std::unique_ptr<std::FILE, Close> metrics_;
};

/// The config of the run in `folder`. Throws InputError if that is no run of a known format.
Config read_run_config(const std::filesystem::path& folder);

}  // namespace lockstep::apps

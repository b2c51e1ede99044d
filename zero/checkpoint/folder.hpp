// The folder of a run's checkpoints. One is written under another name, and appears by a rename.
#pragma once

#include <string>
#include <vector>

namespace lockstep::zero {

struct SavedStep {
  int64_t step;
  std::string path;
};

/// Newest first. A folder that does not exist has none.
std::vector<SavedStep> saved_steps(const std::string& folder);

/// The way of one checkpoint to the disk. All ranks have one, and share only the files.
struct Commit {
  std::string folder;
  int64_t step;
  int ranks;
  int64_t keep;
  int64_t kept_step = -1;  // besides the newest

  /// One rank begins: it clears what crashes left, and sets aside the `damaged` checkpoints.
  void begin(const std::vector<std::string>& damaged) const;
  /// Where a file is written, and then renamed once it is synced.
  std::string unsynced_path(const std::string& name) const;
  void mark_synced(const std::string& name) const;
  bool all_synced() const;
  /// Makes the checkpoint appear, and then removes old ones. False if another rank does so.
  bool finish() const;
  /// Gives back the space after a failure, where it can.
  void abandon() const;

  std::string path() const;

 private:
  std::string partial_path() const;
};

}  // namespace lockstep::zero

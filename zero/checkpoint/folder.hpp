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
  std::vector<int64_t> kept_steps;  // besides the newest

  /// Clears what crashes left, and sets aside the `damaged` checkpoints. It lists the folder, and
  /// is not needed after a save that went well.
  void clear_the_way(const std::vector<std::string>& damaged) const;
  /// One rank begins.
  void begin() const;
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

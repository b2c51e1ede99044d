#pragma once

#include "zero/checkpoint/contents.hpp"

namespace lockstep::zero {

struct Loading {
  /// Throws if the checkpoint does not fit. That ends the search.
  std::function<void(const TensorReader&)> check;
  /// Reads this rank's part. An InputError means damage, and all ranks go on to the next older one.
  std::function<void(TensorReader&)> read;
};

struct Loaded {
  LoadedCheckpoint checkpoint;
  std::shared_ptr<TensorReader> reader;
  std::vector<std::string> damaged_paths;
};

/// Loads the newest whole checkpoint in a folder, or the one that `path` is. All ranks call it, and
/// take the same. It returns nothing if there is none, and throws InputError if all are damaged.
std::optional<Loaded> load_newest(const std::string& path, const Loading& loading);

}  // namespace lockstep::zero

#pragma once

#include <future>

#include "zero/checkpoint/folder.hpp"
#include "zero/checkpoint/tensor_files.hpp"

namespace lockstep::zero {

/// One checkpoint being saved. The tensors go straight into the operating system's cache, which so
/// serves as the copy that lets training go on. A thread then waits for the disk. With a snapshot,
/// the thread writes too.
class Save {
 public:
  /// All ranks make one together. Rank 0's `manifest` counts, and lacks only files and tensors.
  Save(Commit commit, Manifest manifest, const std::vector<Source>& sources, bool may_snapshot);
  ~Save();

  /// All ranks call it together, once. It throws on all if the checkpoint did not come about.
  void wait();
  int64_t step() const { return commit_.step; }

 private:
  /// Like together(), but a failure gives the space back.
  std::vector<std::string> or_abandon(const char* purpose,
                                      const std::function<std::string()>& work) const;

  Commit commit_;
  std::future<bool> finished_here_;
};

}  // namespace lockstep::zero

#pragma once

#include <vector>

#include "runtime/io/file.hpp"

namespace lockstep::apps {

/// A file of scalars that TensorBoard reads.
class EventFile {
 public:
  using Scalars = std::vector<std::pair<std::string, double>>;

  /// Starts the next file in `folder`. It tells readers to drop what earlier files hold from
  /// `first_step` on, so that a resumed run shows each step once.
  EventFile(const std::string& folder, int64_t first_step);

  void append(int64_t step, const Scalars& scalars) const;
  void sync() const { file_.sync(); }

 private:
  File file_;
};

}  // namespace lockstep::apps

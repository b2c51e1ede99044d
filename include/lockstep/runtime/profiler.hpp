#pragma once

#include <memory>
#include <string>

namespace lockstep {

/// Times the calling rank's ops, gradient sums, updates and waits for as long as it lives. On a GPU
/// it waits for the device after each, so they no longer overlap.
class Profiler {
 public:
  Profiler();
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// Where the time so far went, as a table. Times are divided by `steps`.
  std::string report(int64_t steps = 1) const;
  /// The same as events in Chrome's trace format, which Perfetto opens: JSON objects with commas
  /// between them. Put those of one or several ranks in square brackets to make a file.
  /// Times are by the host's clock. For several hosts, make each rank's Profiler straight after a
  /// collective, and count from its own start.
  std::string trace_events(int rank = 0, bool from_own_start = false) const;

  struct Recording;  // internal

 private:
  std::unique_ptr<Recording> recording_;
};

}  // namespace lockstep

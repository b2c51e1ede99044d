// Signals belong to the process, so their state is process-wide.
#pragma once

#include <csignal>
#include <vector>

#include "dist/launch/descriptor.hpp"

namespace lockstep::dist {

/// While it lives, the signals become bytes in a pipe. One at a time.
class SignalPipe {
 public:
  explicit SignalPipe(const std::vector<int>& signals);
  ~SignalPipe();

  int descriptor() const { return out_.get(); }
  /// Blocks until there is one.
  int next() const;

 private:
  Descriptor in_;
  Descriptor out_;
  std::vector<std::pair<int, struct sigaction>> replaced_;
};

/// Counts a request to stop, and says whether one came before it. Tools such as `timeout` signal
/// a process and then its group, so signals in quick succession are one request.
bool repeats_stop_request();

/// For a rank. It lifts the launcher's block on signals to stop. What `starter` passes on never
/// counts as a second request, since the rank may have had the same one itself.
void take_signals_under(pid_t starter);

}  // namespace lockstep::dist

// Signals belong to the process, so this is the one place in the folder with process-wide state.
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

}  // namespace lockstep::dist

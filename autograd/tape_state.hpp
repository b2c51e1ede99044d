#pragma once

#include <memory>
#include <vector>

namespace lockstep {

class Replay;
class TapeListener;
namespace detail {
class Region;
}

/// What the calling rank's tape is doing.
struct TapeState {
  bool grad_enabled = true;
  bool detect_anomaly = false;
  /// The backward passes under way; more than one where a rule or a hook calls grad().
  int passes = 0;
  /// Whether the innermost pass adds to grad(): backward() does, and grad() does not.
  bool keeps_gradients = false;
  /// The innermost checkpoint() that is running for the first time, within `replay` if any.
  detail::Region* region = nullptr;
  Replay* replay = nullptr;
  /// The regions that the innermost pass has recomputed.
  std::vector<std::weak_ptr<detail::Region>>* refilled = nullptr;
  TapeListener* listener = nullptr;
};

extern thread_local constinit TapeState tape;

}  // namespace lockstep

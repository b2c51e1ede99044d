#pragma once

#include <memory>
#include <vector>

#include "runtime/context.hpp"

namespace lockstep {

class RegionHooks;
class ReplayHooks;
class TapeListener;

/// What the calling rank's tape is doing.
struct TapeState {
  bool grad_enabled = true;
  bool detect_anomaly = false;
  /// The backward passes under way; more than one where a rule or a hook calls grad().
  int passes = 0;
  /// Whether the innermost pass adds to grad(): backward() does, and grad() does not.
  bool keeps_gradients = false;
  /// The innermost checkpoint() that is running for the first time, within `replay` if any.
  RegionHooks* region = nullptr;
  ReplayHooks* replay = nullptr;
  /// The regions that the innermost pass has recomputed.
  std::vector<std::weak_ptr<RegionHooks>>* refilled = nullptr;
  TapeListener* listener = nullptr;
};

inline TapeState& tape() { return rank_local<TapeState>(); }

}  // namespace lockstep

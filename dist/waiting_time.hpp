#pragma once

#include <algorithm>
#include <chrono>

namespace lockstep::dist {

/// How long a wait has lasted that looks often. A job that was suspended as a whole has not
/// stalled, so a long gap between two looks counts as a short one.
class WaitingTime {
 public:
  double seconds() {
    constexpr double kLongestGap = 0.25;
    const Clock::time_point now = Clock::now();
    seconds_ += std::min(std::chrono::duration<double>(now - last_).count(), kLongestGap);
    last_ = now;
    return seconds_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point last_ = Clock::now();
  double seconds_ = 0;
};

}  // namespace lockstep::dist

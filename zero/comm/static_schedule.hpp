#pragma once

#include "zero/comm/gatherer.hpp"

namespace lockstep::zero {

/// The exchanges of a loop over micro-batches whose graph stays the same. They are recorded once,
/// and from then on ranks know what the others would post.
class StaticSchedule {
 public:
  void begin_loop(dist::World& world, Gatherer& gatherer) {
    if (loops_ >= kLoopsToSettle) {
      gatherer.expect(at_start_);  // an evaluation has taught it otherwise
      return world.replay(log_);
    }
    at_start_ = gatherer.expectations();
    log_ = {};
    world.record(log_);
  }

  void end_loop() { ++loops_; }

 private:
  /// In the first, the gatherer still learns what to fetch ahead.
  static constexpr int kLoopsToSettle = 2;

  dist::ExchangeLog log_;
  Gatherer::Expectations at_start_;
  int64_t loops_ = 0;
};

}  // namespace lockstep::zero

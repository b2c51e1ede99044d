#pragma once

#include "zero/comm/gatherer.hpp"

namespace lockstep::zero {

/// The exchanges of a loop over micro-batches whose graph stays the same. They are recorded once,
/// and from then on ranks know what the others would post.
class StaticSchedule {
 public:
  void begin_loop(dist::World& world, Gatherer& gatherer) {
    if (is_settled_) {
      gatherer.expect(at_start_);  // an evaluation has taught it otherwise
      return world.replay(log_);
    }
    at_start_ = gatherer.expectations();
    log_ = {};
    world.record(log_);
  }

  /// A first loop in which the gatherer has learned better what to fetch ahead is not kept.
  void end_loop(const Gatherer& gatherer) {
    is_settled_ = ++loops_ > 1 || gatherer.expectations() == at_start_;
  }

 private:
  dist::ExchangeLog log_;
  Gatherer::Expectations at_start_;
  int64_t loops_ = 0;
  bool is_settled_ = false;
};

}  // namespace lockstep::zero

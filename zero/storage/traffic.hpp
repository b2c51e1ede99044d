#pragma once

#include <cstdint>

#include "runtime/context.hpp"

namespace lockstep::zero {

/// What a rank has moved. It is counted on the meta device too.
struct Traffic {
  int64_t to_ranks = 0;        // bytes
  int64_t in_collectives = 0;  // of those
  int64_t to_other_hosts = 0;  // of the rest
  int64_t messages = 0;        // sends and collectives
  int64_t exchanges = 0;       // but for those that a static graph leaves out
  int64_t with_host = 0;       // bytes, both ways
  int64_t with_disk = 0;
  int64_t operations = 0;  // only a rehearsal fills it in

  Traffic operator+(const Traffic& other) const { return plus(other, 1); }
  Traffic operator-(const Traffic& other) const { return plus(other, -1); }
  Traffic operator*(int64_t times) const { return Traffic().plus(*this, times); }

 private:
  Traffic plus(const Traffic& other, int64_t times) const {
    Traffic sum = *this;
    for (const auto field : {&Traffic::to_ranks, &Traffic::in_collectives, &Traffic::to_other_hosts,
                             &Traffic::messages, &Traffic::exchanges, &Traffic::with_host,
                             &Traffic::with_disk, &Traffic::operations}) {
      sum.*field += other.*field * times;
    }
    return sum;
  }
};

/// The calling rank's, since its start.
inline Traffic& traffic() { return rank_local<Traffic>(); }

}  // namespace lockstep::zero

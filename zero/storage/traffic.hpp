#pragma once

#include <cstdint>

#include "runtime/context.hpp"

namespace lockstep::zero {

/// Bytes that a rank has moved. They are counted on the meta device too.
struct Traffic {
  int64_t to_ranks = 0;
  int64_t with_host = 0;  // both ways
  int64_t with_disk = 0;

  Traffic operator+(const Traffic& other) const {
    return {to_ranks + other.to_ranks, with_host + other.with_host, with_disk + other.with_disk};
  }
  Traffic operator*(int64_t times) const {
    return {to_ranks * times, with_host * times, with_disk * times};
  }
  Traffic operator-(const Traffic& other) const { return *this + other * -1; }
};

/// The calling rank's, since its start.
inline Traffic& traffic() { return rank_local<Traffic>(); }

}  // namespace lockstep::zero

#pragma once

#include <functional>

#include "dist/transport.hpp"
#include "runtime/memory/array.hpp"

namespace lockstep::dist {

/// Messages to or from many ranks, each a run of one flat array. They are listed only when they
/// move, so on the planner's device a set costs the same for any number of ranks.
struct MessageSet {
  struct Run {
    int peer;
    int64_t begin;
    int64_t count;
  };

  Array whole;
  int size = 0;
  /// For an index below `size`. Empty runs, and those of this rank, are left out.
  std::function<Run(int index)> run;
};

/// Transport::start() for one or more sets, all on one device. On a device that holds no
/// values nothing moves, but the transfer holds the memory for as long.
std::unique_ptr<Transfer> start_transfer(Transport& transport, std::vector<MessageSet> sends,
                                         std::vector<MessageSet> receives);

}  // namespace lockstep::dist

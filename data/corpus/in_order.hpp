#pragma once

#include <functional>

namespace lockstep {

using Commit = std::function<void()>;
using Job = std::function<Commit(int thread)>;

/// Takes jobs from `next` until it gives none, and runs them on so many threads. Calls of `next`
/// never overlap, and commits run one at a time in the jobs' order. So at most one job a thread is
/// in memory, and the failure that is thrown is the first in that order.
void run_in_order(int threads, const std::function<Job()>& next);

}  // namespace lockstep

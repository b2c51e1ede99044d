#pragma once

#include <cstdint>

#include "lockstep/dist/job.hpp"

namespace lockstep::dist {

/// For tests: run_ranks_as_threads under the worst conditions that Transport allows. Calls are
/// delayed at random, a receive holds NaNs from its start until its own wait, and freed memory is
/// poisoned.
void run_ranks_disturbed(const JobOptions& options, uint64_t seed,
                         const std::function<void()>& body);

}  // namespace lockstep::dist

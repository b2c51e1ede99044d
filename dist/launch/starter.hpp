#pragma once

#include "lockstep/dist/job.hpp"

namespace lockstep::dist {

/// Starts the ranks on this host and watches them until none is left. Returns the job's status,
/// having printed the first cause of a failure.
int start_ranks(int argc, char** argv, const JobOptions& options);

}  // namespace lockstep::dist

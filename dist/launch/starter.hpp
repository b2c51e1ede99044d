#pragma once

#include "dist/launch/restarts.hpp"

namespace lockstep::dist {

/// Starts the ranks on this host and watches them until none is left. They get `folder`, if any.
Attempt attempt_job(int argc, char** argv, const JobOptions& options,
                    const std::optional<std::string>& folder);

}  // namespace lockstep::dist

// The `objective` section of a config.
#pragma once

#include "lockstep/apps/objective.hpp"

namespace lockstep::apps {

std::shared_ptr<Objective> make_objective(Config& config);

/// Call it once the objective is set up.
void refuse_unread_objective_keys(const Config& config);

}  // namespace lockstep::apps

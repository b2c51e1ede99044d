// What the ranks of a run tell each other. Every rank makes these calls.
#pragma once

#include "lockstep/apps/config.hpp"

namespace lockstep::apps {

/// Throws InputError, with the differences, unless all ranks hold the same recipe and data.
void require_same_recipe(const Config& config, const std::string& data_hash);

int64_t largest_of_ranks(const std::string& purpose, int64_t mine);

}  // namespace lockstep::apps

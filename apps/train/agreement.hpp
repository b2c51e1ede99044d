// What the ranks of a run tell each other. Every rank makes these calls.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace lockstep::apps {

/// Throws InputError, with the differences, unless all ranks hold the same recipe and data.
void require_same_recipe(const std::map<std::string, std::string>& recipe);

int64_t largest_of_ranks(const std::string& purpose, int64_t mine);

}  // namespace lockstep::apps

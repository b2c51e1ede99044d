#pragma once

#include "lockstep/apps/keys.hpp"

namespace lockstep::apps {

/// Null where there is none.
const Key* find_key(const std::string& name);
/// The key that a bare value of `section` is meant for, or null.
const Key* key_standing_for(const std::string& section);

/// The names directly below `section`, which is empty for the top. None if it is no section.
std::vector<std::string> names_in(const std::string& section);

/// Throws InputError for a name that is neither a key nor a section.
[[noreturn]] void fail_unknown_key(const std::string& name, const std::string& origin);

}  // namespace lockstep::apps

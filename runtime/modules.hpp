// Back ends with heavy or optional libraries are modules beside liblockstep, loaded on first use.
#pragma once

#include <string>

namespace lockstep {

std::string beside_library(const std::string& file);

/// Loads a module for good and finds its entry point. Null on failure, with the reason in `why`.
/// The symbols of a `global` module serve whatever is loaded after it.
void* load_module(const std::string& path, const char* entry, bool global, std::string& why);

}  // namespace lockstep

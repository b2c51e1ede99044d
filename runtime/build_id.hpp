#pragma once

#include <string>

namespace lockstep {

/// The linker's hash of the library's code, or "unknown".
std::string linker_build_id();

}  // namespace lockstep

#pragma once

#include <string>

namespace lockstep {

/// The linker's hash of the library or module that holds `address`, or "unknown".
std::string linker_build_id(const void* address);

}  // namespace lockstep

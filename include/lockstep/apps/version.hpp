#pragma once

#include <string>

namespace lockstep {

/// Such as "0.1.0".
const char* version();

/// The linker's hash of this library's code, which tells builds of one version apart.
std::string build_id();

}  // namespace lockstep

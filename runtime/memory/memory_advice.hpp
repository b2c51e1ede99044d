#pragma once

#include <string>

#include "lockstep/runtime/memory.hpp"

namespace lockstep {

/// Lets a higher folder add whole lines to every memory report, out-of-memory errors among them.
/// Define one at namespace scope. The function runs on the rank's thread and must make no tensor.
struct RegisterMemoryAdvice {
  explicit RegisterMemoryAdvice(std::string (*advise)(const MemoryUse& now));
};

}  // namespace lockstep

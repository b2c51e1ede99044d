#pragma once

#include <string>

namespace lockstep {

/// Tells the user, on stderr and once in a process, what a model's files leave out or hold in vain.
void note(const std::string& text);

}  // namespace lockstep

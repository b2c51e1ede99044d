#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep {

/// The blocks that Recompute::blocks counts, in order.
std::vector<ModuleBase::NamedModule> outermost_blocks(ModuleBase& model);

}  // namespace lockstep

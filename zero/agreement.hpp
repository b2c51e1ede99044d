#pragma once

#include "dist/world.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/zero/options.hpp"

namespace lockstep::zero {

/// A collective. Throws InputError, with the first difference, unless all ranks are about to make
/// the same engine.
void require_same_on_all_ranks(dist::World& world, const ModuleBase& module, const Recipe& recipe,
                               const Layout& layout, uint64_t random_key);

}  // namespace lockstep::zero

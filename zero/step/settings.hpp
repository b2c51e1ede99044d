#pragma once

#include "lockstep/zero/options.hpp"

namespace lockstep::zero {

/// Fills in defaults. Both throw InputError for what cannot work.
Recipe resolve(Recipe recipe);
void check(const Layout& layout);

/// Of a resolved recipe.
inline int64_t micro_batch_count(const Recipe& recipe) {
  return recipe.global_batch / recipe.micro_batch;
}

/// How many consecutive ranks share each presum group: a team. All its members get equally many
/// micro-batches. `ranks_per_host` is the world's.
int team_size(const Recipe& recipe, const Layout& layout, int ranks, int ranks_per_host);

}  // namespace lockstep::zero

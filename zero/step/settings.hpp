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

}  // namespace lockstep::zero

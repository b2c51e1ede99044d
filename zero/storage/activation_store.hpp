#pragma once

#include "zero/storage/place.hpp"

namespace lockstep::zero {

/// While the result lives, the inputs of this rank's recomputed modules wait in `place`. Engines of
/// one rank share the store of the first.
std::shared_ptr<const void> offload_activations_to(const Place& place);

}  // namespace lockstep::zero

#pragma once

#include "dist/world.hpp"
#include "zero/sharding/parameter.hpp"

namespace lockstep::zero {

/// The norm of these parameters' gradients together; infinite if any element is not finite. Chunk
/// sums are added exactly, so the sharding cannot show. It is a collective for `purpose`.
double gradient_norm(dist::World& world, const std::vector<Parameter*>& parameters,
                     const std::string& purpose);

}  // namespace lockstep::zero

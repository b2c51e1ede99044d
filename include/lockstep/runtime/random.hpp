#pragma once

#include <cstdint>

namespace lockstep {

/// Restarts the calling rank's random numbers: initial weights, dropout and every other draw. Give
/// all ranks the same seed. It is 0 at first.
void manual_seed(uint64_t seed);

}  // namespace lockstep

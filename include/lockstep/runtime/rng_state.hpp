#pragma once

#include <string>

namespace lockstep {

/// Where the calling rank stands in its random numbers, as a short text. Inside a loop over
/// micro-batches, that is the micro-batch's own position. Checkpoints save it by themselves.
std::string get_rng_state();

/// Goes back there, so that the same draws follow. Other text throws InputError.
void set_rng_state(const std::string& state);

}  // namespace lockstep

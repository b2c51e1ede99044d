#pragma once

#include <string>

#include "lockstep/apps/config.hpp"

namespace lockstep {

/// Reads the file that the key `deepspeed` names into the keys that no other layer has set, and
/// sets `deepspeed` to none: from then on the config stands alone. run_training() does this itself.
///
/// DeepSpeed's batch rule is resolved for `deepspeed_ranks` if that is set, else for `ranks`; 0
/// stands for as many as the file implies, or one. Returns whole lines that say what became of each
/// key, and nothing if no file is named. What Lockstep cannot compute throws InputError.
std::string apply_deepspeed(Config& config, int ranks);

}  // namespace lockstep

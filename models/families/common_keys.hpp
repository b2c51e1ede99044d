// The keys of config.json that belong to no one family.
#pragma once

#include "models/config_file.hpp"

namespace lockstep {

/// Refuses those with which transformers would compute something else.
void refuse_other_computations(const ConfigFile& config);
/// Notes the keys that were not read, unless the family or every family is known to do without.
void note_unknown_keys(const ConfigFile& config, const ConfigFile& family_defaults);

}  // namespace lockstep

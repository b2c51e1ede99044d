#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

class ModuleBase;

/// Which modules keep only their inputs for backward. By default none.
struct Recompute {
  static constexpr int64_t kAllBlocks = -1;

  /// The first so many outermost blocks.
  int64_t blocks = 0;
  /// Also the modules with these names, in which `*` stands for any text: "blocks.*.mlp".
  std::vector<std::string> modules;
};

/// Switches recompute on for the modules chosen, and returns how many they are. A setting that
/// matches nothing throws InputError.
int64_t apply_recompute(ModuleBase& model, const Recompute& recompute);

}  // namespace lockstep

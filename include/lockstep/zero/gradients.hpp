// What each parameter's gradient is, without gathering it. All ranks call these together, after the
// loop over micro-batches and before step(). The results are the same under every layout. They are
// in the model's order, and leave out parameters that have no gradient.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace lockstep {

class Engine;

/// Before clipping; infinite where an element is not finite.
std::vector<std::pair<std::string, double>> gradient_norms(Engine& engine);

/// 16 hexadecimal digits that depend on every bit.
std::vector<std::pair<std::string, std::string>> gradient_hashes(Engine& engine);

}  // namespace lockstep

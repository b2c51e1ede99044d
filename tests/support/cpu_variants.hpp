// Runs a check under every way in which the CPU kernels can run.
#pragma once

#include <functional>
#include <vector>

namespace lockstep::testing {

/// Calls `check` once with each instruction set that this CPU and build have, or only with
/// the one that LOCKSTEP_INSTRUCTION_SET names.
void for_each_vector_target(const std::function<void()>& check);

/// Calls `compute` on 1, 2 and 3 threads, requires equal bits, and returns the values.
std::vector<float> same_on_any_threads(const std::function<std::vector<float>()>& compute);

}  // namespace lockstep::testing

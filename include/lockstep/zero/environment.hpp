#pragma once

#include <string>

#include "lockstep/runtime/device.hpp"

namespace lockstep {

/// What decides the bits of a result beside its recipe.
struct ComputeEnvironment {
  std::string build;
  std::string instruction_set;  // such as "AVX2", or "sm_90 with 132 multiprocessors"
  std::string libraries;        // those that compute, with their versions
};

/// Of this process. Throws InputError if LOCKSTEP_INSTRUCTION_SET names one that the CPU lacks.
ComputeEnvironment environment_of(Device device);

}  // namespace lockstep

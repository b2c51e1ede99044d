#pragma once

#include <string>

#include "lockstep/runtime/device.hpp"

namespace lockstep {

/// What decides the bits of a result beside its recipe. On the CPU, only `arithmetic` does.
struct ComputeEnvironment {
  std::string build;
  std::string instruction_set;  // such as "AVX2", or "sm_90 with 132 multiprocessors"
  std::string libraries;        // those that compute, with their versions
  /// Rises with each deliberate change of any result's bits. 1 stands for the time before it was
  /// recorded, when they also depended on the CPU.
  int arithmetic = 1;
};

/// Of this process. Throws InputError if LOCKSTEP_INSTRUCTION_SET names one that the CPU lacks.
ComputeEnvironment environment_of(Device device);

}  // namespace lockstep

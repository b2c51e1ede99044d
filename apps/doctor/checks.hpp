#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lockstep/runtime/dtype.hpp"

namespace lockstep::apps {

struct Check {
  std::string name;
  /// Runs on the default device, and returns the largest error relative to the largest value.
  std::function<double(DType)> error;
};

/// One op for each library or family of kernels against a plain loop in double precision, and a
/// few steps of training against the CPU's.
std::vector<Check> back_end_checks();

}  // namespace lockstep::apps

#include "kernels/simd/targets.hpp"

#include <hwy/targets.h>

#include "runtime/fail.hpp"

namespace lockstep::kernels {
namespace {

/// Asked once, since forcing a target hides the others.
const std::vector<int64_t>& usable_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

std::vector<std::string> vector_targets() {
  std::vector<std::string> names;
  for (const int64_t target : usable_targets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void force_vector_target(const std::string& name) {
  for (const int64_t target : usable_targets()) {
    if (name == hwy::TargetName(target)) return hwy::SetSupportedTargetsForTest(target);
  }
  fail("this CPU or build has no vector target '{}'; use one of vector_targets()", name);
}

}  // namespace lockstep::kernels

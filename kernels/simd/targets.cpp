#include "kernels/simd/targets.hpp"

#include <hwy/targets.h>
#include <strings.h>

#include <cstdlib>

#include "runtime/fail.hpp"

namespace lockstep::kernels {
namespace {

/// Asked once, since forcing a target hides the others.
const std::vector<int64_t>& usable_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

const char* common_name(int64_t target) {
  if (target == HWY_AVX3) return "AVX-512";
  return target == HWY_SCALAR || target == HWY_EMU128 ? "scalar" : hwy::TargetName(target);
}

constexpr const char* kVariable = "LOCKSTEP_INSTRUCTION_SET";

/// 0 if the variable names no usable one.
int64_t choose_target() {
  const char* wanted = std::getenv(kVariable);
  if (wanted == nullptr || *wanted == 0) return usable_targets().front();
  for (const int64_t target : usable_targets()) {
    if (strcasecmp(wanted, common_name(target)) != 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    return target;
  }
  return 0;
}

int64_t target_in_use = choose_target();  // as the library loads, so before any kernel runs

}  // namespace

std::vector<std::string> vector_targets() {
  std::vector<std::string> names;
  for (const int64_t target : usable_targets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

std::string instruction_set() {
  if (target_in_use != 0) return common_name(target_in_use);
  std::string names;
  for (const int64_t target : usable_targets()) {
    names += fmt::format("{}{}", names.empty() ? "" : ", ", common_name(target));
  }
  fail<InputError>("{} is {}, which this CPU or build lacks. Use one of {}, or unset it.",
                   kVariable, std::getenv(kVariable), names);
}

void force_vector_target(const std::string& name) {
  for (const int64_t target : usable_targets()) {
    if (name != hwy::TargetName(target)) continue;
    target_in_use = target;
    return hwy::SetSupportedTargetsForTest(target);
  }
  fail("this CPU or build has no vector target '{}'; use one of vector_targets()", name);
}

}  // namespace lockstep::kernels

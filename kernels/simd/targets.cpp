#include "kernels/simd/targets.hpp"

#include <hwy/targets.h>
#include <strings.h>

#include <cstdlib>

#include "runtime/fail.hpp"

namespace lockstep::kernels {
namespace {

struct Target {
  int64_t highway;
  bool with_bf16 = false;

  std::string name() const { return with_bf16 ? "AVX3_BF16" : hwy::TargetName(highway); }
  std::string common_name() const {
    if (highway == HWY_AVX3) return with_bf16 ? "AVX-512-BF16" : "AVX-512";
    return highway == HWY_SCALAR || highway == HWY_EMU128 ? "scalar" : name();
  }
};

/// Asked once, since forcing a target hides the others.
const std::vector<Target>& usable_targets() {
  static const std::vector<Target> all = [] {
    std::vector<Target> targets;
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) targets.push_back({target});
#if LOCKSTEP_HAS_AVX512_BF16
    __builtin_cpu_init();
    if (targets.front().highway == HWY_AVX3 && __builtin_cpu_supports("avx512bf16")) {
      // AMD's cores start VDPBF16PS as often as an FMA. Intel's are reported to gain nothing by it.
      targets.insert(targets.begin() + (__builtin_cpu_is("amd") ? 0 : 1), {HWY_AVX3, true});
    }
#endif
    return targets;
  }();
  return all;
}

constexpr const char* kVariable = "LOCKSTEP_INSTRUCTION_SET";

/// Null if the variable names no usable one.
const Target* choose_target() {
  const char* wanted = std::getenv(kVariable);
  if (wanted == nullptr || *wanted == 0) return &usable_targets().front();
  for (const Target& target : usable_targets()) {
    if (strcasecmp(wanted, target.common_name().c_str()) != 0) continue;
    hwy::SetSupportedTargetsForTest(target.highway);
    return &target;
  }
  return nullptr;
}

const Target* target_in_use = choose_target();  // as the library loads, so before any kernel runs

}  // namespace

std::vector<std::string> vector_targets() {
  std::vector<std::string> names;
  for (const Target& target : usable_targets()) names.push_back(target.name());
  return names;
}

std::string instruction_set() {
  if (target_in_use != nullptr) return target_in_use->common_name();
  std::string names;
  for (const Target& target : usable_targets()) {
    names += fmt::format("{}{}", names.empty() ? "" : ", ", target.common_name());
  }
  fail<InputError>("{} is {}, which this CPU or build lacks. Use one of {}, or unset it.",
                   kVariable, std::getenv(kVariable), names);
}

bool uses_avx512_bf16() { return target_in_use != nullptr && target_in_use->with_bf16; }

void force_vector_target(const std::string& name) {
  for (const Target& target : usable_targets()) {
    if (name != target.name()) continue;
    target_in_use = &target;
    return hwy::SetSupportedTargetsForTest(target.highway);
  }
  fail("this CPU or build has no vector target '{}'; use one of vector_targets()", name);
}

}  // namespace lockstep::kernels

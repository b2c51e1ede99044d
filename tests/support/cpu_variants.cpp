#include "tests/support/cpu_variants.hpp"

#include <cstdlib>
#include <cstring>

#include "kernels/simd/targets.hpp"
#include "lockstep/runtime/device.hpp"
#include "tests/support/catch.hpp"

namespace lockstep::testing {
namespace {

struct RestoreCpuSettings {
  int threads = num_threads();
  bool restore_target;

  ~RestoreCpuSettings() {
    set_num_threads(threads);
    if (restore_target) kernels::force_vector_target(kernels::vector_targets().front());
  }
};

}  // namespace

void for_each_vector_target(const std::function<void()>& check) {
  const char* named = std::getenv("LOCKSTEP_INSTRUCTION_SET");
  const bool only_named = named != nullptr && *named != 0;
  const RestoreCpuSettings restore{.restore_target = !only_named};
  if (only_named) {
    CAPTURE(kernels::instruction_set());  // which throws if this CPU lacks it
    return check();
  }
  for (const std::string& target : kernels::vector_targets()) {
    CAPTURE(target);
    kernels::force_vector_target(target);
    check();
  }
}

std::vector<float> same_on_any_threads(const std::function<std::vector<float>()>& compute) {
  const RestoreCpuSettings restore{.restore_target = false};
  set_num_threads(1);
  std::vector<float> first = compute();
  for (const int threads : {2, 3}) {
    CAPTURE(threads);
    set_num_threads(threads);
    const std::vector<float> other = compute();
    REQUIRE(other.size() == first.size());
    REQUIRE((first.empty() ||
             std::memcmp(other.data(), first.data(), first.size() * sizeof(float)) == 0));
  }
  return first;
}

}  // namespace lockstep::testing

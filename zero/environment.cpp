#include "lockstep/zero/environment.hpp"

#include <unistd.h>

#include <array>

#include "kernels/simd/targets.hpp"
#include "runtime/build_id.hpp"
#include "runtime/device/gpu.hpp"

namespace lockstep {
namespace {

// Raise it whenever a hash in tests/fixtures/pinned changes.
constexpr int kArithmeticVersion = 2;

// Lockstep takes only exact functions from it, but a user's own ops may take others.
std::string c_library() {
  std::array<char, 64> name{};
  return confstr(_CS_GNU_LIBC_VERSION, name.data(), name.size()) > 0 ? name.data() : "unknown";
}

}  // namespace

ComputeEnvironment environment_of(Device device) {
  ComputeEnvironment environment{
      .build = linker_build_id(reinterpret_cast<const void*>(&c_library)),
      .libraries = c_library(),
      .arithmetic = kArithmeticVersion};
  if (device == Device::cpu) environment.instruction_set = kernels::instruction_set();
  if (device == Device::cuda) {
    environment.build += "+" + gpu().build();
    environment.instruction_set = gpu().architecture();
    environment.libraries += ", " + gpu().math_libraries();
  }
  return environment;
}

}  // namespace lockstep

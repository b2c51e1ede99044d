#include "tests/support/devices.hpp"

#include <cstdlib>
#include <string_view>

#include "runtime/context.hpp"
#include "runtime/scoped_value.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing {

void enable_cuda() {
#ifdef __SANITIZE_ADDRESS__
  setenv("LOCKSTEP_CUDA_UNCACHED", "1", 0);
#endif
  setenv("LOCKSTEP_CUDA_MODULE", (binary_dir() / "lib/liblockstep_cuda_emulated.so").c_str(), 0);
}

bool cuda_is_emulated() {
  enable_cuda();
  return std::string_view(std::getenv("LOCKSTEP_CUDA_MODULE")).ends_with("_emulated.so");
}

void on_device(Device device, const std::function<void()>& body) {
  if (device == Device::cuda) enable_cuda();
  const ScopedValue restored(Context::current().default_device, default_device());
  set_default_device(device);
  body();
}

void on_cuda(const std::function<void()>& body) {
  for (const char* order : {"reversed", "forward"}) {
    INFO("on cuda, " << order);
    setenv("LOCKSTEP_EMULATION_ORDER", order, 1);
    on_device(Device::cuda, body);
    if (!cuda_is_emulated()) return;
  }
}

void choose_test_device() {
  const char* name = std::getenv("LOCKSTEP_TEST_DEVICE");
  if (name == nullptr || std::string_view(name) != "cuda") return;
  enable_cuda();
  set_default_device(Device::cuda);
}

}  // namespace lockstep::testing

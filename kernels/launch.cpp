#include "kernels/launch.hpp"

#include "runtime/context.hpp"
#include "runtime/fail.hpp"

namespace lockstep::kernels {

Stream& compute_stream(Device device) { return Context::current().stream(device); }

void fail_missing_kernel(const char* name, Device device) {
  fail("the {} back end has no kernel '{}'; move the tensors to a device that has", device, name);
}

}  // namespace lockstep::kernels

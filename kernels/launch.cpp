#include "kernels/launch.hpp"

#include "runtime/device/backend.hpp"
#include "runtime/fail.hpp"
#include "runtime/profiling/spans.hpp"

namespace lockstep::kernels {

Stream& compute_stream(Device device) { return current_stream(device); }

void count_kernel_operations(double operations) { count_operations(operations); }

void fail_missing_kernel(const char* name, Device device) {
  fail("the {} back end has no kernel '{}'; move the tensors to a device that has", device, name);
}

}  // namespace lockstep::kernels

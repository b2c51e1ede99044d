// Running tests on the device cuda. It is the emulation of tests/cuda/emulation, unless
// LOCKSTEP_CUDA_MODULE names the real module.
#pragma once

#include <functional>

#include "lockstep/runtime/device.hpp"

namespace lockstep::testing {

/// Lets this process and its children use the device cuda.
void enable_cuda();
bool cuda_is_emulated();

/// Calls `body` with `device` as the default device.
void on_device(Device device, const std::function<void()>& body);

/// Calls `body` with cuda as the default device, once for each order of the emulation.
void on_cuda(const std::function<void()>& body);

/// Makes cuda the default device if LOCKSTEP_TEST_DEVICE says so.
void choose_test_device();

}  // namespace lockstep::testing

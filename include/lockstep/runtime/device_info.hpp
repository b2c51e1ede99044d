#pragma once

#include <string>

#include "lockstep/runtime/device.hpp"

namespace lockstep {

struct DeviceInfo {
  /// Why the device cannot be used; empty if it can.
  std::string problem;
  std::string name;
  /// The versions of the driver and of the libraries behind it, where there are any.
  std::string libraries;
};

/// Asking about cuda loads its back end, where the host has a driver.
DeviceInfo device_info(Device device);

}  // namespace lockstep

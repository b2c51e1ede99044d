#include "lockstep/runtime/device_info.hpp"

#include <sys/utsname.h>

#include <fstream>

#include "runtime/device/gpu.hpp"

namespace lockstep {
namespace {

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  utsname system{};
  uname(&system);
  return system.machine;
}

}  // namespace

DeviceInfo device_info(Device device) {
  if (device != Device::cuda) return {.name = device == Device::cpu ? processor_name() : "meta"};
  std::string why;
  const Gpu* found = find_gpu(why);
  return found != nullptr ? DeviceInfo{"", found->name(), found->libraries()} : DeviceInfo{why};
}

}  // namespace lockstep

// What the doubles of NVIDIA's libraries share. The device that they make up is as awkward as the
// documentation allows: work runs as late as it can, new memory holds NaNs, and the host cannot
// touch device memory.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include "runtime/fail.hpp"

namespace lockstep::emulation {

inline constexpr uint8_t kNotANumber = 0xff;  // in every floating-point type

/// Ends the program: a rule of CUDA has been broken.
[[noreturn]] void broken(const std::string& rule);

template <class... Args>
void require(bool holds, fmt::format_string<const Args&...> rule, const Args&... args) {
  if (!holds) broken(fmt::vformat(rule, fmt::make_format_args(args...)));
}

/// Whether LOCKSTEP_EMULATION_ORDER is "reversed". Blocks, warps and lanes then run backwards, and
/// a stream runs what it will wait for before its own work instead of after.
bool is_reversed();

/// `work` runs when something waits for it, and not before `ready`, if given, returns true.
void queue(cudaStream_t stream, std::function<void()> work, std::function<bool()> ready = {});
/// Runs the work that is on the stream, as if the device had been quick.
void hurry(cudaStream_t stream);

cudaMemoryType memory_type(const void* address, size_t bytes = 1);
void require_device_memory(const void* address, size_t bytes, size_t alignment, const char* what);

/// Device memory is readable and writable while one of these lives.
class DeviceAccess {
 public:
  DeviceAccess();
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
};

}  // namespace lockstep::emulation

#pragma once

#include <cstdint>

namespace lockstep {

/// Where a tensor lives. A rank has at most one GPU. `meta` holds shapes and counts bytes, but
/// has no values and runs no kernels.
enum class Device : uint8_t { cpu, cuda, meta };

constexpr const char* to_string(Device device) {
  constexpr const char* kNames[] = {"cpu", "cuda", "meta"};
  return kNames[static_cast<int>(device)];
}

/// The device of new tensors and parameters on the calling rank; at first the CPU.
Device default_device();
void set_default_device(Device device);

/// The calling rank's CPU threads; at first one for each core that it may use. The count changes
/// no bit of any result.
int num_threads();
void set_num_threads(int count);

}  // namespace lockstep

#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "lockstep/runtime/device.hpp"

namespace lockstep {

/// What a tensor's bytes are for.
enum class Category : uint8_t {
  parameters,
  gradients,
  optimizer,
  activations,
  gathered,       // sharded parameters, whole for the moment
  communication,  // gradients on their way to their owners
};
inline constexpr int kCategoryCount = 6;
const char* to_string(Category category);

/// Bytes of tensors, in all and by category.
struct MemoryUse {
  int64_t total = 0;
  std::array<int64_t, kCategoryCount> by_category{};

  int64_t operator[](Category category) const { return by_category[static_cast<int>(category)]; }
};

struct MemoryStats {
  MemoryUse now;
  MemoryUse at_peak;  // the moment with the largest total
  MemoryUse highest;  // each category's own peak
  int64_t held = 0;   // what the allocator has taken from the system, free blocks included
};

/// The calling rank's tensors on `device`.
MemoryStats memory_stats(Device device = default_device());
void reset_peak_memory(Device device = default_device());

/// Bytes by category and the largest holders by module and op, as text.
std::string memory_report(Device device = default_device());

/// Makes allocations past `bytes` of live tensors throw OutOfMemory; 0 lifts the limit.
void set_memory_limit(int64_t bytes, Device device = default_device());

/// The process's resident memory now and at its highest, as the operating system counts it.
int64_t resident_bytes();
int64_t peak_resident_bytes();

/// Such as "1.5 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace lockstep

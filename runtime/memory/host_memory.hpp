#pragma once

#include <cstdint>

namespace lockstep {

/// The most that the processes of this host or container can take together, swap included.
int64_t host_memory_bytes();
/// What they could take now besides, without swapping.
int64_t spare_host_bytes();
/// The most that this process alone may take.
int64_t process_memory_limit();

}  // namespace lockstep

// Work on the calling rank's CPU threads. To keep the bits independent of the thread count, split
// outputs, or reduce fixed chunks in order.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/function_ref.hpp"

namespace lockstep {

/// Calls work(part) for each part below `parts`, at most num_threads(). Part p runs on thread p,
/// whose cache so stays warm from kernel to kernel, unless that thread is late and the caller takes
/// it. So parts must not wait for each other to start. Nested calls run serially, and the first
/// exception is rethrown.
void parallel_parts(int parts, FunctionRef<void(int part)> work);

/// Splits [0, count) into one run for each thread, cut at multiples of `grain`.
void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t begin, int64_t end)> work);

/// The calling thread's scratch memory number `slot` (below 5), aligned to 64 bytes. It lasts until
/// the thread next asks for that slot. It is not counted with tensors, so its size must be
/// bounded by cache blocking, not by the operands.
std::byte* thread_scratch(int slot, int64_t bytes);

}  // namespace lockstep

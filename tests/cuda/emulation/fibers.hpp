// Runs a kernel on the CPU: one block at a time, with a fiber for each of its threads.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>

// NOLINTBEGIN(readability-identifier-naming)
extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;
// NOLINTEND(readability-identifier-naming)

namespace lockstep::emulation {

/// Queues `body` to be run by every thread of the grid, if CUDA allows the grid.
cudaError_t queue_kernel(dim3 blocks, dim3 threads, size_t shared_bytes, cudaStream_t stream,
                         std::function<void()> body);

void* dynamic_shared_memory();
int lane_of_fiber();
void meet_block(int line);
/// Waits for the whole warp, and returns the 32 values that its lanes brought.
const uint64_t* meet_warp(unsigned mask, uint64_t value, int line);

}  // namespace lockstep::emulation

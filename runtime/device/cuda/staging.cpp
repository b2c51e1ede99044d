#include "runtime/device/cuda/staging.hpp"

#include <algorithm>
#include <cstring>

namespace lockstep::cuda {

Staging::Staging(cudaStream_t stream) : stream_(stream) {
  check(
      cudaHostAlloc(reinterpret_cast<void**>(&memory_), kParts * kPartBytes, cudaHostAllocDefault),
      "pinning memory for uploads");
  for (cudaEvent_t& event : emptied_) {
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  }
}

Staging::~Staging() {
  for (cudaEvent_t event : emptied_) cudaEventDestroy(event);
  cudaFreeHost(memory_);
}

void Staging::upload(void* to, const void* from, int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  for (int64_t done = 0; done < bytes;) {
    if (used_ == kPartBytes) {
      check(cudaEventRecord(emptied_[part_], stream_), "recording an event");
      part_ = (part_ + 1) % kParts;
      used_ = 0;
      check(cudaEventSynchronize(emptied_[part_]), "waiting for earlier uploads");
    }
    const int64_t count = std::min(bytes - done, kPartBytes - used_);
    std::byte* slot = memory_ + part_ * kPartBytes + used_;
    std::memcpy(slot, static_cast<const std::byte*>(from) + done, count);
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, slot, count, cudaMemcpyHostToDevice,
                          stream_),
          "copying to the GPU");
    used_ += (count + kAlignment - 1) / kAlignment * kAlignment;
    done += count;
  }
}

}  // namespace lockstep::cuda

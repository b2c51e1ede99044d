#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/device/cuda/check.hpp"

namespace lockstep::cuda {

/// A ring of pinned memory through which ordinary host memory goes to the device. The host waits
/// only when it has run a whole ring ahead.
class Staging {
 public:
  explicit Staging(cudaStream_t stream);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  /// `from` may be changed as soon as this returns.
  void upload(void* to, const void* from, int64_t bytes);

 private:
  static constexpr int kParts = 4;
  static constexpr int64_t kPartBytes = int64_t{4} << 20;

  cudaStream_t stream_;
  std::byte* memory_ = nullptr;
  cudaEvent_t emptied_[kParts] = {};
  int part_ = 0;
  int64_t used_ = 0;
};

}  // namespace lockstep::cuda

#pragma once

#include <cstdint>

#include "runtime/device/backend.hpp"
#include "runtime/device/cuda/check.hpp"

namespace lockstep::cuda {

/// Where a kernel reports bad input: host memory, read whenever the host has waited for the stream.
struct FaultRecord {
  int raised;
  const char* format;
  const char* op;
  int64_t values[3];
};

std::unique_ptr<Stream> make_stream(Lane lane);

inline cudaStream_t native(Stream& stream) { return static_cast<cudaStream_t>(stream.native()); }
FaultRecord* fault_record(Stream& stream);

/// Names the work queued during its life in a profiler's timeline, after the running op and module.
class ProfilerRange {
 public:
  ProfilerRange();
  ~ProfilerRange();
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
};

}  // namespace lockstep::cuda

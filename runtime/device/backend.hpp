// What a device supplies besides kernels: memory, ordered queues of work, and copies.
#pragma once

#include <cstddef>
#include <memory>

#include "lockstep/runtime/device.hpp"

namespace lockstep {

inline constexpr int kDeviceCount = 3;

/// A point in a stream. It is null on devices that finish work before returning.
using Event = std::shared_ptr<void>;

/// Kernels run on the compute lane. Memory is allocated and freed in that lane's order, so work on
/// another lane waits for an event of it first, and is waited for before the memory is freed.
enum class Lane : uint8_t { compute, communication, copy };

/// Work that runs in the order given.
class Stream {
 public:
  virtual ~Stream() = default;
  virtual Event record() = 0;
  /// Makes later work on this stream wait for `event`.
  virtual void wait(const Event& event) = 0;
  /// Makes the host wait for all work so far.
  virtual void synchronize() = 0;
  /// Copies within the device, or between it and the host.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  /// The library's own handle, such as a cudaStream_t.
  virtual void* native() = 0;
};

/// `host` is host memory that serves a device: pinned for a GPU, and kept apart on the CPU.
enum class Arena : uint8_t { compute, host };

/// Where an allocator gets its memory, in large segments.
class MemorySource {
 public:
  virtual ~MemorySource() = default;
  /// The size to take when a request of `bytes` does not fit in the segments so far.
  virtual int64_t segment_size(int64_t bytes) const = 0;
  /// Null when the system has no more.
  virtual std::byte* take(int64_t bytes) = 0;
  virtual void give_back(std::byte* segment, int64_t bytes) noexcept = 0;
  /// Whether the host may write to the memory at any time.
  virtual bool is_host_memory() const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::unique_ptr<MemorySource> make_memory_source(Arena arena) = 0;
  virtual std::unique_ptr<Stream> make_stream(Lane lane) = 0;
};

/// Throws where the device cannot be used, with the reason.
Backend& backend(Device device);

/// The calling rank's.
Stream& current_stream(Device device, Lane lane = Lane::compute);

/// The planner's device has shapes and counts bytes, but runs no kernel and moves no value.
constexpr bool holds_values(Device device) { return device != Device::meta; }

}  // namespace lockstep

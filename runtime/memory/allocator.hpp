#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "runtime/device/backend.hpp"
#include "runtime/memory/block.hpp"

namespace lockstep {

class Heap;

/// One rank's caching allocator for one arena of one device. It labels every byte.
class Allocator {
 public:
  Allocator(Device device, Arena arena);
  ~Allocator();

  /// Fills in `block`, which must stay in place until it is freed.
  void allocate(Block& block, int64_t bytes, const Label& label);
  void free(Block& block) noexcept;
  void relabel(Block& block, const Label& label);

  MemoryStats stats() const;
  /// The most that have lived at once.
  int64_t most_blocks() const;
  void reset_peak();
  void set_limit(int64_t bytes);
  /// Once tensors and the gaps between them have spanned more than this, the CPU's free blocks go
  /// back to the system. That costs page faults, but bounds resident memory.
  void set_gap_limit(int64_t bytes);
  std::string report() const;

  /// For tests: fills host memory with NaNs when it is handed out and when it is freed.
  void set_poisoning(bool on) { poisoning_ = on; }

 private:
  void count(Category category, int64_t bytes);
  void poison(const Block& block) const;
  std::string report_locked() const;

  Device device_;
  std::unique_ptr<Heap> heap_;
  mutable std::mutex mutex_;  // a tensor may be dropped on any thread
  Block live_;                // the head of a ring
  MemoryStats stats_;
  int64_t blocks_ = 0;
  int64_t most_blocks_ = 0;
  int64_t limit_ = 0;
  int64_t gap_limit_ = INT64_MAX;
  bool poisoning_ = false;
};

/// The calling rank's.
const std::shared_ptr<Allocator>& current_allocator(Device device, Arena arena = Arena::compute);

}  // namespace lockstep

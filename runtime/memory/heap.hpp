#pragma once

#include <map>
#include <set>
#include <vector>

#include "runtime/device/backend.hpp"

namespace lockstep {

/// Best-fit blocks, split from segments and merged when freed. Its choices depend on the order of
/// calls alone, so a run on the shape-only device lays memory out as a real one does.
class Heap {
 public:
  /// Enough for every vector unit and GPU library.
  static constexpr int64_t kAlignment = 256;

  explicit Heap(std::unique_ptr<MemorySource> source) : source_(std::move(source)) {}
  ~Heap();

  /// `bytes` is a positive multiple of kAlignment. Null when the system has no more.
  std::byte* allocate(int64_t bytes);
  void free(std::byte* address, int64_t bytes);

  /// For ordinary host memory: from now on, the system gets the pages of free blocks back.
  void discard_free_pages();

  /// The extent of the segments that has ever been handed out.
  int64_t touched_bytes() const { return touched_bytes_; }
  /// If not, each block is a segment of its own, of any size.
  bool caches() const { return caches_; }
  const MemorySource& source() const { return *source_; }

 private:
  struct Segment {
    int number;
    int64_t bytes;
    int64_t touched = 0;
  };
  struct FreeBlock {
    int64_t bytes;
    int segment_number;
    std::byte* address;
    auto operator<=>(const FreeBlock&) const = default;
  };
  using Segments = std::map<std::byte*, Segment>;

  std::byte* carve(int64_t bytes);
  bool grow(int64_t bytes);
  Segments::iterator segment_of(std::byte* address);
  void add_free(const FreeBlock& block);
  void remove_free(FreeBlock block);

  static constexpr int64_t kLargestSmall = 2048;

  std::unique_ptr<MemorySource> source_;
  bool caches_ = source_->segment_size(1) > 0;
  Segments segments_;
  std::set<FreeBlock> by_size_;
  std::map<std::byte*, FreeBlock> by_address_;
  // Small blocks come from slabs and are never merged: quick, and they split no large block.
  std::vector<std::byte*> small_[kLargestSmall / kAlignment];
  int segments_taken_ = 0;
  bool discards_ = false;
  int64_t touched_bytes_ = 0;
};

}  // namespace lockstep

#include "runtime/memory/allocator.hpp"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstring>

#include "runtime/context.hpp"
#include "runtime/fail.hpp"
#include "runtime/memory/heap.hpp"

namespace lockstep {
namespace {

// With AddressSanitizer, a gap after each block catches overruns.
#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kGap = Heap::kAlignment;
#else
constexpr int64_t kGap = 0;
#endif

int64_t padded(int64_t bytes) {
  return (std::max<int64_t>(bytes, 1) + Heap::kAlignment - 1) / Heap::kAlignment * Heap::kAlignment;
}

struct RankAllocators {
  std::shared_ptr<Allocator> by_arena[kDeviceCount][2];
};

}  // namespace

const std::shared_ptr<Allocator>& current_allocator(Device device, Arena arena) {
  auto& arenas = rank_local<RankAllocators>().by_arena[static_cast<int>(device)];
  std::shared_ptr<Allocator>& allocator = arenas[static_cast<int>(arena)];
  if (!allocator) allocator = std::make_shared<Allocator>(device, arena);
  return allocator;
}

Allocator::Allocator(Device device, Arena arena)
    : device_(device), heap_(std::make_unique<Heap>(backend(device).make_memory_source(arena))) {
  live_.previous = live_.next = &live_;
}

Allocator::~Allocator() = default;

void Allocator::allocate(Block& block, int64_t bytes, const Label& label) {
  const int64_t size = padded(bytes);
  const std::lock_guard lock(mutex_);
  const bool past_limit = limit_ > 0 && stats_.now.total + size > limit_;
  const int64_t taken = heap_->caches() ? size + kGap : std::max<int64_t>(bytes, 1);
  std::byte* address = past_limit ? nullptr : heap_->allocate(taken);
  if (address == nullptr) {
    fail<OutOfMemory>(
        "out of memory on {}: {} asked for {}, {}.\n{}", device_, describe(label.op, label.module),
        format_bytes(bytes),
        past_limit ? "past the limit of " + format_bytes(limit_) : "which the system refused",
        report_locked());
  }
  if (heap_->touched_bytes() > gap_limit_) heap_->discard_free_pages();
  block = {address, size, label, &live_, live_.next};
  live_.next->previous = &block;
  live_.next = &block;
  most_blocks_ = std::max(most_blocks_, ++blocks_);
  count(label.category, size);
  if (heap_->source().is_host_memory()) {
    ASAN_UNPOISON_MEMORY_REGION(address, size);
    poison(block);
    ASAN_POISON_MEMORY_REGION(address + bytes, size + kGap - bytes);
  }
}

void Allocator::free(Block& block) noexcept {
  const std::lock_guard lock(mutex_);
  if (heap_->source().is_host_memory()) {
    ASAN_UNPOISON_MEMORY_REGION(block.address, block.bytes + kGap);
    poison(block);
  }
  --blocks_;
  block.previous->next = block.next;
  block.next->previous = block.previous;
  count(block.label.category, -block.bytes);
  heap_->free(block.address, block.bytes + kGap);
}

void Allocator::relabel(Block& block, const Label& label) {
  const std::lock_guard lock(mutex_);
  count(block.label.category, -block.bytes);
  block.label = label;
  count(label.category, block.bytes);
}

void Allocator::poison(const Block& block) const {
  if (poisoning_) std::memset(block.address, 0xff, block.bytes);
}

void Allocator::count(Category category, int64_t bytes) {
  const int index = static_cast<int>(category);
  MemoryUse& now = stats_.now;
  now.total += bytes;
  now.by_category[index] += bytes;
  int64_t& highest = stats_.highest.by_category[index];
  highest = std::max(highest, now.by_category[index]);
  if (now.total > stats_.at_peak.total) {
    stats_.at_peak = now;
    stats_.highest.total = now.total;
  }
}

MemoryStats Allocator::stats() const {
  const std::lock_guard lock(mutex_);
  MemoryStats stats = stats_;
  stats.held = heap_->touched_bytes();
  return stats;
}

int64_t Allocator::most_blocks() const {
  const std::lock_guard lock(mutex_);
  return most_blocks_;
}

void Allocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.at_peak = stats_.highest = stats_.now;
}

void Allocator::set_limit(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  limit_ = bytes;
}

void Allocator::set_gap_limit(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (device_ == Device::cpu) gap_limit_ = bytes;
}

std::string Allocator::report() const {
  const std::lock_guard lock(mutex_);
  return report_locked();
}

}  // namespace lockstep

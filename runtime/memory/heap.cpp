#include "runtime/memory/heap.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

namespace lockstep {

namespace {

void discard_pages(std::byte* address, int64_t bytes) {
  constexpr uintptr_t kPage = 1 << 16;  // a multiple of every common page size
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(address) + kPage - 1) / kPage * kPage;
  const uintptr_t end = (reinterpret_cast<uintptr_t>(address) + bytes) / kPage * kPage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
}

}  // namespace

Heap::~Heap() {
  for (const auto& [address, segment] : segments_) source_->give_back(address, segment.bytes);
}

std::byte* Heap::allocate(int64_t bytes) {
  if (!caches_) return source_->take(bytes);
  if (bytes > kLargestSmall) return carve(bytes);
  std::vector<std::byte*>& blocks = small_[bytes / kAlignment - 1];
  if (blocks.empty()) {
    constexpr int64_t kBlocksPerSlab = 32;
    std::byte* slab = carve(bytes * kBlocksPerSlab);
    if (slab == nullptr) return nullptr;
    for (int64_t i = kBlocksPerSlab - 1; i >= 0; --i) blocks.push_back(slab + i * bytes);
  }
  std::byte* address = blocks.back();
  blocks.pop_back();
  return address;
}

std::byte* Heap::carve(int64_t bytes) {
  auto fit = by_size_.lower_bound({bytes, 0, nullptr});
  if (fit == by_size_.end()) {
    if (!grow(bytes)) return nullptr;
    fit = by_size_.lower_bound({bytes, 0, nullptr});
  }
  const FreeBlock block = *fit;
  remove_free(block);
  if (block.bytes > bytes) {
    add_free({block.bytes - bytes, block.segment_number, block.address + bytes});
  }
  auto& [start, segment] = *segment_of(block.address);
  const int64_t newly_touched =
      std::max<int64_t>(0, block.address + bytes - start - segment.touched);
  segment.touched += newly_touched;
  touched_bytes_ += newly_touched;
  return block.address;
}

bool Heap::grow(int64_t bytes) {
  int64_t size = source_->segment_size(bytes);
  std::byte* start = source_->take(size);
  if (start == nullptr) {
    std::erase_if(segments_, [&](const auto& entry) {
      const auto block = by_address_.find(entry.first);
      if (block == by_address_.end() || block->second.bytes != entry.second.bytes) return false;
      remove_free(block->second);
      touched_bytes_ -= entry.second.touched;
      source_->give_back(entry.first, entry.second.bytes);
      return true;
    });
    size = bytes;
    start = source_->take(size);
    if (start == nullptr) return false;
  }
  if (discards_) madvise(start, size, MADV_NOHUGEPAGE);
  segments_[start] = {segments_taken_, size};
  add_free({size, segments_taken_++, start});
  return true;
}

void Heap::free(std::byte* address, int64_t bytes) {
  if (!caches_) return source_->give_back(address, bytes);
  if (bytes <= kLargestSmall) return small_[bytes / kAlignment - 1].push_back(address);
  if (discards_) discard_pages(address, bytes);
  FreeBlock block{bytes, segment_of(address)->second.number, address};
  const auto merge = [&](FreeBlock neighbour) {
    if (neighbour.segment_number != block.segment_number) return;
    remove_free(neighbour);
    block.address = std::min(block.address, neighbour.address);
    block.bytes += neighbour.bytes;
  };
  if (const auto after = by_address_.find(address + bytes); after != by_address_.end()) {
    merge(after->second);
  }
  if (auto before = by_address_.lower_bound(address); before != by_address_.begin()) {
    --before;
    if (before->first + before->second.bytes == address) merge(before->second);
  }
  add_free(block);
}

void Heap::discard_free_pages() {
  if (std::exchange(discards_, true)) return;
  // A huge page would bring its free neighbours back with it.
  for (const auto& [start, segment] : segments_) madvise(start, segment.bytes, MADV_NOHUGEPAGE);
  for (const FreeBlock& block : by_size_) discard_pages(block.address, block.bytes);
}

Heap::Segments::iterator Heap::segment_of(std::byte* address) {
  return std::prev(segments_.upper_bound(address));
}

void Heap::add_free(const FreeBlock& block) {
  by_size_.insert(block);
  by_address_[block.address] = block;
}

void Heap::remove_free(FreeBlock block) {
  by_size_.erase(block);
  by_address_.erase(block.address);
}

}  // namespace lockstep

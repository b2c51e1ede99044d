#include "zero/checkpoint/snapshot.hpp"

#include <sys/mman.h>

#include <cstring>

#include "dist/world.hpp"
#include "runtime/memory/host_memory.hpp"
#include "runtime/threads/parallel.hpp"

namespace lockstep::zero {

std::unique_ptr<Snapshot> Snapshot::if_memory_allows(int64_t bytes) {
  // The file cache takes as much again, and as much should stay free.
  constexpr int64_t kCopies = 3;
  const dist::World& world = *dist::World::current();
  const int neighbours = world.ranks_per_host > 0 ? world.ranks_per_host : world.size();
  if (kCopies * neighbours * bytes > spare_host_bytes()) return nullptr;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, bytes, MADV_HUGEPAGE);
  return std::unique_ptr<Snapshot>(new Snapshot(static_cast<char*>(memory), bytes));
}

Snapshot::~Snapshot() { munmap(memory_, capacity_); }

void Snapshot::append(const void* from, int64_t bytes) {
  constexpr int64_t kGrain = 128 << 10;
  parallel_for(bytes, kGrain, [&](int64_t begin, int64_t end) {
    std::memcpy(memory_ + size_ + begin, static_cast<const char*>(from) + begin, end - begin);
  });
  size_ += bytes;
}

}  // namespace lockstep::zero

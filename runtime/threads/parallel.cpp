#include "runtime/threads/parallel.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "runtime/context.hpp"
#include "runtime/fail.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace lockstep {
namespace {

struct Scratch {
  std::byte* data = nullptr;
  int64_t bytes = 0;

  ~Scratch() { release(); }
  void release() {
    std::free(std::exchange(data, nullptr));
    bytes = 0;
  }
};

struct RankThreads {
  int count = 0;  // until it is set or asked for
  std::unique_ptr<ThreadPool> pool;
};

ThreadPool& thread_pool() {
  std::unique_ptr<ThreadPool>& pool = rank_local<RankThreads>().pool;
  if (!pool) pool = std::make_unique<ThreadPool>(num_threads());
  return *pool;
}

}  // namespace

int num_threads() {
  int& count = rank_local<RankThreads>().count;
  if (count == 0) count = available_cores();
  return count;
}

void set_num_threads(int count) {
  constexpr int kMostThreads = 1024;
  if (count < 1 || count > kMostThreads) {
    fail<InputError>("the thread count must be from 1 to {}, not {}", kMostThreads, count);
  }
  RankThreads& threads = rank_local<RankThreads>();
  if (count != threads.count) threads.pool.reset();
  threads.count = count;
}

void parallel_parts(int parts, FunctionRef<void(int)> work) {
  if (parts > 1 && !ThreadPool::inside_part() && parts <= num_threads()) {
    thread_pool().run(parts, work);
  } else {
    for (int part = 0; part < parts; ++part) work(part);
  }
}

void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> work) {
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  if (count <= grain || ThreadPool::inside_part()) return work(0, count);
  const int64_t grains = (count + grain - 1) / grain;
  const int parts = static_cast<int>(std::min<int64_t>(grains, num_threads()));
  parallel_parts(parts, [&](int part) {
    work(grains * part / parts * grain, std::min(count, grains * (part + 1) / parts * grain));
  });
}

std::byte* thread_scratch(int slot, int64_t bytes) {
  constexpr int64_t kPage = 4096;
  constexpr int64_t kHugePage = 2 << 20;
  thread_local Scratch slots[5];
  Scratch& scratch = slots[slot];
  if (bytes > scratch.bytes) {
    scratch.release();
    // Small pages land on cache sets at random, so a large block would evict parts of itself.
    const int64_t page = bytes >= kHugePage / 8 ? kHugePage : kPage;
    bytes = (bytes + page - 1) / page * page;
    scratch.data = static_cast<std::byte*>(std::aligned_alloc(page, bytes));
    if (scratch.data == nullptr) fail<OutOfMemory>("no memory for {} bytes of scratch", bytes);
    if (page == kHugePage) madvise(scratch.data, bytes, MADV_HUGEPAGE);
    scratch.bytes = bytes;
  }
  return scratch.data;
}

}  // namespace lockstep

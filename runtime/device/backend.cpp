#include "runtime/device/backend.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "runtime/context.hpp"
#include "runtime/device/gpu.hpp"

namespace lockstep {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
// Pages count only once touched, so a large segment costs nothing and lets free blocks merge.
constexpr int64_t kSegment = int64_t{4} << 30;

int64_t paged_segment_size(int64_t bytes) {
  return std::max(kSegment, (bytes + kHugePage - 1) / kHugePage * kHugePage);
}

class HostPages final : public MemorySource {
 public:
  int64_t segment_size(int64_t bytes) const override {
#ifdef __SANITIZE_THREAD__
    return std::max(kHugePage * 16, bytes);  // the sanitizer's cost grows with the mapping
#else
    return paged_segment_size(bytes);
#endif
  }
  std::byte* take(int64_t bytes) override {
    // An ordinary segment is mostly address space. One made for a single tensor is not, so the
    // system may refuse it.
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (bytes <= kSegment ? MAP_NORESERVE : 0);
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (pages == MAP_FAILED) return nullptr;
    madvise(pages, bytes, MADV_HUGEPAGE);
    return static_cast<std::byte*>(pages);
  }
  void give_back(std::byte* segment, int64_t bytes) noexcept override { munmap(segment, bytes); }
  bool is_host_memory() const override { return true; }
};

// Addresses that are never read, laid out as the CPU's would be.
class AddressesOnly final : public MemorySource {
 public:
  int64_t segment_size(int64_t bytes) const override { return paged_segment_size(bytes); }
  std::byte* take(int64_t bytes) override {
    next_ += bytes + kHugePage;
    return reinterpret_cast<std::byte*>(next_ - bytes);
  }
  void give_back(std::byte*, int64_t) noexcept override {}
  bool is_host_memory() const override { return false; }

 private:
  uintptr_t next_ = uintptr_t{1} << 60;
};

class ImmediateStream final : public Stream {
 public:
  explicit ImmediateStream(bool has_values) : has_values_(has_values) {}
  Event record() override { return nullptr; }
  void wait(const Event&) override {}
  void synchronize() override {}
  void copy(void* to, const void* from, int64_t bytes) override {
    if (has_values_ && bytes > 0) std::memcpy(to, from, bytes);
  }
  void* native() override { return nullptr; }

 private:
  bool has_values_;
};

template <class Source, bool kHasValues>
class ImmediateBackend final : public Backend {
  std::unique_ptr<MemorySource> make_memory_source(Arena) override {
    return std::make_unique<Source>();
  }
  std::unique_ptr<Stream> make_stream(Lane) override {
    return std::make_unique<ImmediateStream>(kHasValues);
  }
};

struct RankStreams {
  std::unique_ptr<Stream> by_lane[kDeviceCount][3];
};

}  // namespace

Backend& backend(Device device) {
  static ImmediateBackend<HostPages, true> cpu;
  static ImmediateBackend<AddressesOnly, false> meta;
  if (device == Device::cuda) return gpu();
  return device == Device::cpu ? static_cast<Backend&>(cpu) : meta;
}

Stream& current_stream(Device device, Lane lane) {
  auto& lanes = rank_local<RankStreams>().by_lane[static_cast<int>(device)];
  std::unique_ptr<Stream>& stream = lanes[static_cast<int>(lane)];
  if (!stream) stream = backend(device).make_stream(lane);
  return *stream;
}

void set_default_device(Device device) {
  backend(device);
  Context::current().default_device = device;
}

}  // namespace lockstep

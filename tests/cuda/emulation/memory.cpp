// Doubles of the CUDA runtime's calls on devices and memory.
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "tests/cuda/emulation/device.hpp"

namespace lockstep::emulation {
namespace {

constexpr size_t kDeviceBytes = size_t{4} << 30;
constexpr size_t kSegmentBytes = 2 << 20;
constexpr size_t kMargin = 4096;

struct Allocation {
  size_t bytes;
  cudaMemoryType type;
};

std::mutex blocks_mutex;
auto& allocations = *new std::map<char*, Allocation>;
int accesses = 0;
thread_local int current_device = 0;

void protect(char* start, const Allocation& allocation) {
  // Without the cache there are too many allocations to protect each.
  if (allocation.type != cudaMemoryTypeDevice || allocation.bytes < kSegmentBytes) return;
  mprotect(start, allocation.bytes, accesses > 0 ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void count_access(int change) {
  const std::lock_guard lock(blocks_mutex);
  accesses += change;
  for (const auto& [start, allocation] : allocations) protect(start, allocation);
}

cudaError_t allocate(void** address, size_t bytes, cudaMemoryType type) {
  if (bytes > kDeviceBytes) return cudaErrorMemoryAllocation;
  auto* start = static_cast<char*>(
      mmap(nullptr, bytes + kMargin, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED) return cudaErrorMemoryAllocation;
  std::memset(start, kNotANumber, std::min(bytes, kSegmentBytes));
  ASAN_POISON_MEMORY_REGION(start + bytes, kMargin);
  const std::lock_guard lock(blocks_mutex);
  protect(start, allocations[start] = {bytes, type});
  *address = start;
  return cudaSuccess;
}

cudaError_t release(void* address, cudaMemoryType type) {
  const std::lock_guard lock(blocks_mutex);
  const auto found = allocations.find(static_cast<char*>(address));
  require(found != allocations.end() && found->second.type == type, "freeing a wrong address");
  ASAN_UNPOISON_MEMORY_REGION(found->first + found->second.bytes, kMargin);
  munmap(address, found->second.bytes + kMargin);
  allocations.erase(found);
  return cudaSuccess;
}

}  // namespace

void broken(const std::string& rule) {
  std::fprintf(stderr, "emulated CUDA: %s\n", rule.c_str());
  std::abort();
}

DeviceAccess::DeviceAccess() { count_access(1); }
DeviceAccess::~DeviceAccess() { count_access(-1); }

cudaMemoryType memory_type(const void* address, size_t bytes) {
  const std::lock_guard lock(blocks_mutex);
  auto* first = static_cast<char*>(const_cast<void*>(address));
  const auto after = allocations.upper_bound(first);
  if (after == allocations.begin()) return cudaMemoryTypeUnregistered;
  const auto& [start, allocation] = *std::prev(after);
  if (first >= start + allocation.bytes) return cudaMemoryTypeUnregistered;
  require(first + bytes <= start + allocation.bytes, "{} bytes run past their allocation", bytes);
  return allocation.type;
}

void require_device_memory(const void* address, size_t bytes, size_t alignment, const char* what) {
  require(memory_type(address, bytes) == cudaMemoryTypeDevice, "{} is not device memory", what);
  require(reinterpret_cast<uintptr_t>(address) % alignment == 0, "{} is not aligned to {} bytes",
          what, alignment);
}

}  // namespace lockstep::emulation

using namespace lockstep::emulation;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "an error of the emulated device"; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const char* wanted = std::getenv("LOCKSTEP_EMULATION_GPUS");
  *count = wanted != nullptr ? std::atoi(wanted) : 1;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDevice(int* index) {
  *index = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
  current_device = index;
  int count = 0;
  cudaGetDeviceCount(&count);
  return index >= 0 && index < count ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  *properties = {.name = "an emulation on the CPU", .totalGlobalMem = kDeviceBytes};
  properties->uuid.bytes[0] = static_cast<char>(index);
  properties->major = 8;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return allocate(address, bytes, cudaMemoryTypeDevice);
}
cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned) {
  return allocate(address, bytes, cudaMemoryTypeHost);
}
cudaError_t cudaFree(void* address) { return release(address, cudaMemoryTypeDevice); }
cudaError_t cudaFreeHost(void* address) { return release(address, cudaMemoryTypeHost); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  attributes->type = memory_type(address);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  require_device_memory(to, bytes, 1, "the target of a memset");
  queue(stream, [=] { std::memset(to, value, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const cudaMemoryType source = memory_type(from, bytes);
  const cudaMemoryType target = memory_type(to, bytes);
  const int actual = 2 * static_cast<int>(source == cudaMemoryTypeDevice) +
                     static_cast<int>(target == cudaMemoryTypeDevice);
  require(kind == cudaMemcpyDefault || kind == actual, "a copy goes another way than it says");
  require(source != cudaMemoryTypeUnregistered, "a copy from pageable memory may block");
  const auto apart = std::abs(static_cast<char*>(to) - static_cast<const char*>(from));
  require(static_cast<size_t>(apart) >= bytes, "the two ends of a copy overlap");
  queue(stream, [=] { std::memcpy(to, from, bytes); });
  // As documented, a copy to pageable memory returns when it is complete.
  return target == cudaMemoryTypeUnregistered ? cudaStreamSynchronize(stream) : cudaSuccess;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

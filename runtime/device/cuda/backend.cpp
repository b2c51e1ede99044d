#include <cublasLt.h>
#include <cudnn.h>
#include <nccl.h>

#include <algorithm>
#include <cstdlib>

#include "lockstep/runtime/memory.hpp"
#include "runtime/build_id.hpp"
#include "runtime/device/cuda/stream.hpp"
#include "runtime/device/gpu.hpp"
#include "runtime/fail.hpp"

namespace lockstep::cuda {
namespace {

class GpuMemory final : public MemorySource {
 public:
  explicit GpuMemory(Arena arena) : pinned_(arena == Arena::host) {}

  // Unlike the CPU's pages, all of a segment counts at once, so segments grow with the need.
  int64_t segment_size(int64_t bytes) const override {
    // A memory checker sees the ends of a tensor only if it is an allocation of its own.
    if (std::getenv("LOCKSTEP_CUDA_UNCACHED") != nullptr) return 0;
    constexpr int64_t kPage = int64_t{2} << 20;
    constexpr int64_t kLargest = int64_t{1} << 30;
    const int64_t wanted = std::max(bytes, std::min(held_ / 4, pinned_ ? kLargest / 4 : kLargest));
    return (wanted + kPage - 1) / kPage * kPage;
  }

  std::byte* take(int64_t bytes) override {
    void* segment = nullptr;
    const cudaError_t status = pinned_ ? cudaHostAlloc(&segment, bytes, cudaHostAllocDefault)
                                       : cudaMalloc(&segment, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check(status, "allocating memory");
    held_ += bytes;
    return static_cast<std::byte*>(segment);
  }

  void give_back(std::byte* segment, int64_t bytes) noexcept override {
    cudaDeviceSynchronize();  // queued work may still use blocks that have been freed
    (pinned_ ? cudaFreeHost : cudaFree)(segment);
    held_ -= bytes;
  }

  bool is_host_memory() const override { return false; }  // queued copies use pinned memory too

 private:
  bool pinned_;
  int64_t held_ = 0;
};

int local_rank() {
  for (const char* name : {"LOCKSTEP_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                           "PMI_LOCAL_RANK", "PALS_LOCAL_RANKID", "SLURM_LOCALID"}) {
    if (const char* value = std::getenv(name)) return std::max(std::atoi(value), 0);
  }
  return 0;
}

std::string library_version(size_t number) {
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

std::string cuda_version(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

// One card for each process: the host's ranks take its cards in turn.
class CudaGpu final : public Gpu {
 public:
  CudaGpu() {
    cudaDriverGetVersion(&driver_);
    cudaError_t status = cudaGetDeviceCount(&count_);
    if (status == cudaSuccess && count_ == 0) status = cudaErrorNoDevice;
    if (status == cudaSuccess) {
      index_ = local_rank() % count_;
      status = cudaGetDeviceProperties(&properties_, index_);
    }
    constexpr int kAmpere = 8;
    if (status != cudaSuccess) {
      problem_ = fmt::format("CUDA says \"{}\" ({})", cudaGetErrorString(status), libraries());
    } else if (properties_.major < kAmpere) {
      problem_ = fmt::format("{} is older than Ampere (sm_80)", name());
    }
  }

  std::string problem() const override { return problem_; }

  std::string name() const override {
    return fmt::format("{} (sm_{}{}, {})", properties_.name, properties_.major, properties_.minor,
                       format_bytes(static_cast<int64_t>(properties_.totalGlobalMem)));
  }

  int visible_count() const override { return count_; }

  std::string identity() const override {
    return {properties_.uuid.bytes, sizeof properties_.uuid.bytes};
  }

  std::string build() const override {
    return linker_build_id(reinterpret_cast<const void*>(&library_version));
  }

  std::string architecture() const override {
    return fmt::format("sm_{}{} with {} multiprocessors", properties_.major, properties_.minor,
                       properties_.multiProcessorCount);
  }

  std::string math_libraries() const override {
    return fmt::format("CUDA {}, cuBLASLt {}, cuDNN {}", cuda_version(CUDART_VERSION),
                       library_version(cublasLtGetVersion()), library_version(cudnnGetVersion()));
  }

  std::string libraries() const override {
    int nccl = 0;
    ncclGetVersion(&nccl);
    return fmt::format("{} visible; a driver for CUDA {}; {}, NCCL {}", count_,
                       cuda_version(driver_), math_libraries(), library_version(nccl));
  }

  std::unique_ptr<MemorySource> make_memory_source(Arena arena) override {
    select();
    return std::make_unique<GpuMemory>(arena);
  }

  std::unique_ptr<Stream> make_stream(Lane lane) override {
    select();
    return cuda::make_stream(lane);
  }

 private:
  // The choice belongs to the thread, and a rank makes a stream or an allocator before all else.
  void select() const { check(cudaSetDevice(index_), "choosing the GPU"); }

  int driver_ = 0;
  int count_ = 0;
  int index_ = 0;
  cudaDeviceProp properties_{};
  std::string problem_;
};

}  // namespace
}  // namespace lockstep::cuda

lockstep::Gpu* lockstep_gpu() {
  static auto* const gpu = new lockstep::cuda::CudaGpu;
  return gpu;
}

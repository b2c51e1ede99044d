#include "runtime/device/cuda/stream.hpp"

#include <nvtx3/nvToolsExt.h>

#include <optional>
#include <utility>

#include "runtime/context.hpp"
#include "runtime/device/cuda/staging.hpp"
#include "runtime/fail.hpp"

namespace lockstep::cuda {
namespace {

cudaMemoryType memory_type(const void* address) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, address), "looking up an address");
  return attributes.type;
}

const char* remedy_for(cudaError_t status) {
  switch (status) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
      return "Add this GPU to LOCKSTEP_CUDA_ARCHITECTURES, such as 90 for sm_90, and build again";
    case cudaErrorMemoryAllocation:
    case cudaErrorDevicesUnavailable:
      return "See with nvidia-smi whether another process holds the GPU";
    default:
      return "Kernels run later than they are queued, so set CUDA_LAUNCH_BLOCKING=1 to find one "
             "that is at fault";
  }
}

class GpuStream final : public Stream {
 public:
  explicit GpuStream(Lane lane) : lane_(lane) {
    int least = 0;
    int greatest = 0;
    check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "asking for stream priorities");
    // Other ranks wait for messages, so these go ahead of queued arithmetic.
    const int priority = lane == Lane::communication ? greatest : least;
    check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, priority),
          "making a stream");
    // With unified addressing, kernels reach pinned memory by its host address.
    check(cudaHostAlloc(reinterpret_cast<void**>(&fault_), sizeof *fault_, cudaHostAllocMapped),
          "pinning memory");
    *fault_ = {};
  }
  ~GpuStream() override {
    cudaStreamSynchronize(stream_);
    staging_.reset();
    cudaFreeHost(fault_);
    cudaStreamDestroy(stream_);
  }

  Event record() override {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
    Event owner(event, cudaEventDestroy);
    check(cudaEventRecord(event, stream_), "recording an event");
    return owner;
  }

  void wait(const Event& event) override {
    if (!event) return;
    check(cudaStreamWaitEvent(stream_, static_cast<cudaEvent_t>(event.get()), 0),
          "joining two streams");
  }

  void synchronize() override {
    check(cudaStreamSynchronize(stream_), "waiting for the GPU");
    if (fault_->raised == 0) return;
    const FaultRecord fault = std::exchange(*fault_, {});
    throw Error(fmt::format(fmt::runtime(fault.format), fault.op, fault.values[0], fault.values[1],
                            fault.values[2]));
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes == 0) return;
    const cudaMemoryType source = memory_type(from);
    if (source == cudaMemoryTypeUnregistered ||
        (source == cudaMemoryTypeHost && lane_ != Lane::copy)) {
      if (!staging_) staging_.emplace(stream_);
      return staging_->upload(to, from, bytes);
    }
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "copying");
  }

  void* native() override { return stream_; }
  FaultRecord* fault() const { return fault_; }

 private:
  Lane lane_;
  cudaStream_t stream_ = nullptr;
  FaultRecord* fault_ = nullptr;
  std::optional<Staging> staging_;
};

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  const Label& label = Context::current().label;
  fail("CUDA failed while {} for {}: {}. {}", what, describe(label.op, label.module),
       cudaGetErrorString(status), remedy_for(status));
}

std::unique_ptr<Stream> make_stream(Lane lane) { return std::make_unique<GpuStream>(lane); }

FaultRecord* fault_record(Stream& stream) { return static_cast<GpuStream&>(stream).fault(); }

ProfilerRange::ProfilerRange() {
  const Label& label = Context::current().label;
  nvtxRangePushA(label.module);
  nvtxRangePushA(label.op);
}

ProfilerRange::~ProfilerRange() {
  nvtxRangePop();
  nvtxRangePop();
}

}  // namespace lockstep::cuda

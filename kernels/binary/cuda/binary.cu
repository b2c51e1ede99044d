#include "kernels/binary/binary.hpp"
#include "kernels/cuda/launch.cuh"

namespace lockstep::cuda {
namespace {

using namespace kernels;

template <class T>
__global__ void binary_kernel(binary::Loop<T> loop, Fault zero_divisor) {
  for (int64_t i = thread_in_grid(); i < loop.count; i += threads_in_grid()) {
    if (!loop.compute(i)) zero_divisor.raise(i);
  }
}

template <class T>
void run_loop(const Binary& k, Stream& stream) {
  run(binary_kernel<T>, grid_for(k.out.numel()), stream, binary::Loop<T>(k),
      {stream, binary::kZeroDivisor, k.op});
}

void run_binary(const Binary& k, Stream& stream) {
  k.out.dtype == DType::float32 ? run_loop<float>(k, stream) : run_loop<int64_t>(k, stream);
}

const Register<Binary> registered_binary(Device::cuda, run_binary);

}  // namespace
}  // namespace lockstep::cuda

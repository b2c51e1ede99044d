#include "kernels/binary/binary.hpp"

#include "runtime/fail.hpp"
#include "runtime/threads/parallel.hpp"

namespace lockstep::kernels::binary {
namespace {

template <class T>
void run_loop(const Binary& k) {
  const Loop<T> loop(k);
  parallel_for(loop.count, 2048, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (!loop.compute(i)) throw Error(fmt::format(fmt::runtime(kZeroDivisor), k.op));
    }
  });
}

void run_binary(const Binary& k, Stream&) {
  k.out.dtype == DType::float32 ? run_loop<float>(k) : run_loop<int64_t>(k);
}

const Register<Binary> registered_binary(Device::cpu, run_binary);

}  // namespace
}  // namespace lockstep::kernels::binary

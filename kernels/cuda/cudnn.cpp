#include "kernels/cuda/cudnn.hpp"

#include "kernels/cuda/plans.hpp"
#include "runtime/fail.hpp"

namespace lockstep::cuda {

void check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail("cuDNN failed while {}: {}. CUDNN_LOGLEVEL_DBG=2 CUDNN_LOGDEST_DBG=stderr tells more", what,
       cudnnGetErrorString(status));
}

cudnnHandle_t cudnn_handle(Stream& stream) {
  thread_local const auto handle = create(cudnnCreate, cudnnDestroy);
  check(cudnnSetStream(handle.get(), native(stream)), "choosing a stream");
  return handle.get();
}

}  // namespace lockstep::cuda

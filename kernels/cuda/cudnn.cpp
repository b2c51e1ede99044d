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
  struct Library {
    Owned<cudnnHandle_t> handle = create(cudnnCreate, cudnnDestroy);
  };
  cudnnHandle_t handle = rank_local<Library>().handle.get();
  check(cudnnSetStream(handle, native(stream)), "choosing a stream");
  return handle;
}

}  // namespace lockstep::cuda

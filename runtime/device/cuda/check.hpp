#pragma once

#include <cuda_runtime_api.h>

namespace lockstep::cuda {

/// Throws unless the call, described by `what`, succeeded.
void check(cudaError_t status, const char* what);

}  // namespace lockstep::cuda

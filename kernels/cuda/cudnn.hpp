#pragma once

#include <cudnn.h>

#include "lockstep/runtime/view.hpp"
#include "runtime/device/cuda/stream.hpp"

namespace lockstep::cuda {

void check(cudnnStatus_t status, const char* what);

/// The calling rank's handle, set to `stream`.
cudnnHandle_t cudnn_handle(Stream& stream);

}  // namespace lockstep::cuda

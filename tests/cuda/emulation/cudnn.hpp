#pragma once

#include <cudnn.h>

// NOLINTNEXTLINE(readability-identifier-naming)
struct cudnnContext {
  cudaStream_t stream = nullptr;
};

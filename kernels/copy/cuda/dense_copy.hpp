#pragma once

#include "kernels/copy/copy.hpp"
#include "kernels/cuda/workspace.hpp"

namespace lockstep::cuda {

/// A contiguous copy of `view` in a workspace.
inline View dense_copy(const View& view, DType dtype) {
  View copy = workspace(view.shape, dtype);
  kernels::launch(Device::cuda, kernels::Copy{view, copy});
  return copy;
}

}  // namespace lockstep::cuda

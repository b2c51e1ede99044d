#include "kernels/cuda/workspace.hpp"

#include <bit>

#include "kernels/copy.hpp"
#include "runtime/array.hpp"

namespace lockstep::cuda {

View workspace(const Shape& shape, DType dtype) { return Array::empty(shape, dtype, Device::cuda); }

View dense_copy(const View& view, DType dtype) {
  View copy = workspace(view.shape, dtype);
  kernels::launch(Device::cuda, kernels::Copy{view, copy});
  return copy;
}

int alignment_of(const View& view) {
  return 1 << std::countr_zero(reinterpret_cast<uintptr_t>(view.address) | 16U);
}

}  // namespace lockstep::cuda

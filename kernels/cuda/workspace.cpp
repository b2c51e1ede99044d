#include "kernels/cuda/workspace.hpp"

#include <bit>

#include "runtime/memory/array.hpp"

namespace lockstep::cuda {

View workspace(const Shape& shape, DType dtype) {
  return acquire(Array::empty(shape, dtype, Device::cuda));
}

int alignment_of(const View& view) {
  return 1 << std::countr_zero(reinterpret_cast<uintptr_t>(view.address) | 16U);
}

}  // namespace lockstep::cuda

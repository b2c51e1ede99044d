#include "kernels/cuda/workspace.hpp"

#include "runtime/array.hpp"

namespace lockstep::cuda {

View workspace(const Shape& shape, DType dtype) { return Array::empty(shape, dtype, Device::cuda); }

}  // namespace lockstep::cuda

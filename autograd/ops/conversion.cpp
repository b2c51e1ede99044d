// Copies of a tensor in another layout, type or place.
#include "autograd/tape/arrays.hpp"
#include "kernels/copy/copy.hpp"

namespace lockstep {
namespace {

Tensor copy_as(const char* name, const Tensor& x, DType dtype) {
  Op op(name, {x});
  Tensor result = empty(x.shape(), dtype, x.device());
  kernels::launch(x.device(), kernels::Copy{acquire(x), acquire(result)});
  return op.finish(std::move(result), [](Backward& b) { b.set_grad(0, b.grad()); });
}

}  // namespace

Tensor Tensor::clone() const { return copy_as("clone", *this, dtype()); }

Tensor Tensor::contiguous() const {
  return is_contiguous() ? *this : copy_as("contiguous", *this, dtype());
}

Tensor Tensor::to(DType target) const {
  return target == dtype() ? *this : copy_as("to", *this, target);
}

Tensor Tensor::to(Device target) const {
  const Device source = device();
  if (target == source) return *this;
  Op op("to", {*this});
  Tensor result = empty(shape(), dtype(), target);
  if (target != Device::meta) {
    const Tensor dense = contiguous();
    if (source == Device::cpu) {
      array_of(result).upload(acquire(dense).address);
    } else {
      array_of(dense).download(acquire(result).address);
    }
  }
  return op.finish(std::move(result),
                   [source](Backward& b) { b.set_grad(0, b.grad().to(source)); });
}

}  // namespace lockstep

#include "autograd/tape/arrays.hpp"
#include "kernels/copy/copy.hpp"

namespace lockstep {
namespace {

template <class T>
Tensor from_values(const std::vector<T>& values, const Shape& shape, DType dtype) {
  const auto count = static_cast<int64_t>(values.size());
  if (shape.numel() != count) {
    fail("a tensor of shape {} needs {} values, but {} were given", shape, shape.numel(), count);
  }
  return from_memory(values.data(), shape, dtype);
}

}  // namespace

Tensor empty(const Shape& shape, DType dtype, Device device) {
  return wrap(Array::empty(shape, dtype, device));
}

Tensor full(const Shape& shape, double value, DType dtype, Device device) {
  Tensor result = empty(shape, dtype, device);
  kernels::launch(device, kernels::Fill{acquire(result), value});
  return result;
}

Tensor zeros(const Shape& shape, DType dtype, Device device) {
  return full(shape, 0, dtype, device);
}
Tensor ones(const Shape& shape, DType dtype, Device device) {
  return full(shape, 1, dtype, device);
}
Tensor empty_like(const Tensor& model) {
  return empty(model.shape(), model.dtype(), model.device());
}
Tensor zeros_like(const Tensor& model) { return full_like(model, 0); }
Tensor ones_like(const Tensor& model) { return full_like(model, 1); }

Tensor full_like(const Tensor& model, double value) {
  return full(model.shape(), value, model.dtype(), model.device());
}

Tensor from_memory(const void* values, const Shape& shape, DType dtype, Device device) {
  Array array = Array::empty(shape, dtype, device);
  array.upload(values);
  return wrap(std::move(array));
}

Tensor tensor(const std::vector<float>& values) { return tensor(values, {std::ssize(values)}); }

Tensor tensor(const std::vector<float>& values, const Shape& shape) {
  return from_values(values, shape, DType::float32);
}

Tensor index_tensor(const std::vector<int64_t>& values) {
  return index_tensor(values, {std::ssize(values)});
}

Tensor index_tensor(const std::vector<int64_t>& values, const Shape& shape) {
  return from_values(values, shape, DType::int64);
}

}  // namespace lockstep

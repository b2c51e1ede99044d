#pragma once

#include "autograd/tape/arrays.hpp"

namespace lockstep {

/// For kernels: the tensor's elements as a contiguous array of `shape`. It is a copy only if the
/// tensor is not contiguous, and absent if the tensor is undefined.
inline View dense_view(const Tensor& tensor, const Shape& shape) {
  if (!tensor.defined()) return {};
  View view = acquire(tensor.contiguous());
  view.shape = shape;
  view.strides = contiguous_strides(shape);
  return view;
}

inline View dense_view(const Tensor& tensor) {
  return dense_view(tensor, {tensor.defined() ? tensor.numel() : 0});
}

/// The tensor itself if its last axis has stride 1, and otherwise a contiguous copy.
inline Tensor with_dense_rows(const Tensor& tensor) {
  return tensor.strides()[-1] == 1 ? tensor : tensor.contiguous();
}

/// A new [batch, heads, time, width] tensor whose memory is in the order of a projection's output:
/// [batch, time, heads, width].
inline Tensor empty_heads(const Shape& shape, DType dtype, Device device) {
  Array array = Array::empty({shape[0], shape[2], shape[1], shape[3]}, dtype, device);
  array.shape = shape;
  std::swap(array.strides[1], array.strides[2]);
  return wrap(std::move(array));
}

inline bool is_integer(DType dtype) { return dtype != DType::boolean && !is_floating(dtype); }

}  // namespace lockstep

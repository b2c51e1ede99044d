// Contiguous runs of fp32, bf16 or fp16 as fp32, so that a kernel is compiled for one type alone.
#pragma once

#include <cstddef>

#include "lockstep/runtime/view.hpp"

namespace lockstep::kernels {

void to_floats(const void* from, DType dtype, float* to, int64_t count);
void from_floats(const float* from, void* to, DType dtype, int64_t count);

/// `offset` counts elements from the view's first.
inline void* element_address(const View& view, int64_t offset) {
  return view.data<std::byte>() + offset * element_size(view.dtype);
}

/// The elements where they lie if they are fp32, and otherwise converted into `buffer`.
inline const float* read_row(const View& view, int64_t offset, int64_t count, float* buffer) {
  if (view.dtype == DType::float32) return view.data<float>() + offset;
  to_floats(element_address(view, offset), view.dtype, buffer, count);
  return buffer;
}

/// Where to compute a row that write_row() will then store: in place if the view is fp32.
inline float* row_to_write(const View& view, int64_t offset, float* buffer) {
  return view.dtype == DType::float32 ? view.data<float>() + offset : buffer;
}

inline void write_row(const View& view, int64_t offset, int64_t count, const float* values) {
  void* to = element_address(view, offset);
  if (to != values) from_floats(values, to, view.dtype, count);
}

}  // namespace lockstep::kernels

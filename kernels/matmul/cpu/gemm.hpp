// The matrix product on raw pointers, for the CPU kernels that are built on it.
#pragma once

#include "kernels/matmul/matmul.hpp"

namespace lockstep::kernels::cpu {

/// Floating-point elements in host memory, with strides in elements. Null stands for absent.
struct Matrix {
  void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  DType dtype = DType::float32;

  explicit operator bool() const { return data != nullptr; }
  Matrix t() const { return {data, column_stride, row_stride, dtype}; }
  /// The part that starts at this element.
  Matrix from(int64_t row, int64_t column) const {
    if (data == nullptr) return *this;
    const int64_t offset = (row * row_stride + column * column_stride) * element_size(dtype);
    return {static_cast<std::byte*>(data) + offset, row_stride, column_stride, dtype};
  }
  float* floats() const { return static_cast<float*>(data); }
};

inline Matrix row_major(const void* data, int64_t row_stride, DType dtype = DType::float32) {
  return {const_cast<void*>(data), row_stride, 1, dtype};
}

/// The last two axes of a view.
inline Matrix matrix_of(const View& view) {
  if (!view) return {};
  return {view.address, view.strides[-2], view.strides[-1], view.dtype};
}

/// As Matmul without a batch, but sum = alpha × a · b + bias + addend, `a` and `b` may have any
/// strides, and each operand has its own type. An element's bits depend on k, but not on m or n.
struct Gemm {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrix a;
  Matrix b;
  Matrix out;
  float alpha = 1;
  Matrix bias;    // one row
  Matrix addend;  // may be `out`
  Epilogue epilogue = Epilogue::none;
  Matrix aux;
  float* row_sums = nullptr;
};

/// Whether subnormal numbers count as zero in all arithmetic before the epilogue: see flush.hpp.
inline bool flushes_subnormals(const Gemm& product) {
  return product.a.dtype == DType::bfloat16 && product.b.dtype == DType::bfloat16;
}

/// gemm() overwrites this slot of thread_scratch() and the next. Those below are its caller's.
inline constexpr int kGemmScratchSlot = 3;

/// Uses the rank's threads; inside a parallel part, the calling thread alone.
void gemm(const Gemm& product);

}  // namespace lockstep::kernels::cpu

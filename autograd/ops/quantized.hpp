// A quantized matrix is a floating-point tensor like any other, whose storage makes its values from
// blocks whenever a kernel reads them. So every op takes one. Products make only a tile at a time.
#pragma once

#include "autograd/tape/arrays.hpp"
#include "lockstep/runtime/quantization.hpp"

namespace lockstep {

namespace kernels {
struct Matmul;
}

struct QuantizedMatrix final : Provider {
  QuantizedMatrix(Quantization format, std::shared_ptr<Storage> blocks, const Shape& shape,
                  DType dtype);

  std::shared_ptr<void> acquire() override;
  void written() override;

  Quantization format;
  Array blocks;  // flat uint8; they may be sharded, offloaded or not made yet
  Shape shape;
  DType dtype;
};

/// The bytes that the blocks of so many values take.
int64_t quantized_bytes(Quantization format, int64_t values);

/// The matrix that `blocks` stand for, with values of the type `dtype`.
Array quantized_array(Quantization format, std::shared_ptr<Storage> blocks, const Shape& shape,
                      DType dtype);

/// Null unless the tensor is such a matrix, or a view of one.
const QuantizedMatrix* quantized_of(const Tensor& tensor);

/// Whether it is a whole quantized matrix, or the transpose of one.
bool expands_in_tiles(const Tensor& b);
/// Launches `product` with such a tensor as its `b`. No sum is split, so on the CPU the result has
/// the bits that the expanded matrix would give.
void multiply_by_tiles(const kernels::Matmul& product, const Tensor& b);

}  // namespace lockstep

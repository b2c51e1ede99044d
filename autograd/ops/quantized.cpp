#include "autograd/ops/quantized.hpp"

#include <algorithm>

#include "kernels/matmul/matmul.hpp"
#include "kernels/quantization/weight_blocks.hpp"

namespace lockstep {
namespace {

/// A tile for a product of few rows stays in the cache. With more rows it is larger, so that each
/// product still fills a GPU.
int64_t columns_per_tile(int64_t rows, int64_t depth, int64_t columns) {
  constexpr int64_t kUnit = kernels::kWeightBlock;
  const int64_t elements = std::clamp<int64_t>(rows * 8192, 1 << 20, 1 << 25);
  const int64_t most = std::max(elements / std::max<int64_t>(depth, 1) / kUnit, int64_t{1}) * kUnit;
  const int64_t tiles = std::max<int64_t>((columns + most - 1) / most, 1);
  return std::max<int64_t>((columns + tiles * kUnit - 1) / (tiles * kUnit), 1) * kUnit;
}

View columns_in(View view, int64_t first, int64_t count) {
  if (!view) return view;
  view.shape[-1] = count;
  if (view.address != nullptr)
    view.address = view.data<std::byte>() + first * element_size(view.dtype);
  return view;
}

}  // namespace

QuantizedMatrix::QuantizedMatrix(Quantization format, std::shared_ptr<Storage> blocks,
                                 const Shape& shape, DType dtype)
    : format(format),
      blocks(
          Array::over(std::move(blocks), {quantized_bytes(format, shape.numel())}, DType::uint8)),
      shape(shape),
      dtype(dtype) {}

std::shared_ptr<void> QuantizedMatrix::acquire() {
  const View codes = lockstep::acquire(blocks);
  const Array values = Array::empty(shape, dtype, blocks.device());
  kernels::launch(values.device(),
                  kernels::ExpandWeights{codes, format, 0, shape[1], lockstep::acquire(values)});
  return {values.storage, values.storage->address()};
}

void QuantizedMatrix::written() {
  fail("a quantized weight cannot be changed in place; dequantize() the model first");
}

int64_t quantized_bytes(Quantization format, int64_t values) {
  return kernels::blocks_for(values) * kernels::block_bytes(format);
}

Array quantized_array(Quantization format, std::shared_ptr<Storage> blocks, const Shape& shape,
                      DType dtype) {
  const Device device = blocks->device();
  const char* name = blocks->name;
  auto storage = std::make_shared<Storage>(
      std::make_shared<QuantizedMatrix>(format, std::move(blocks), shape, dtype), device);
  storage->name = name;
  return Array::over(std::move(storage), shape, dtype);
}

const QuantizedMatrix* quantized_of(const Tensor& tensor) {
  return dynamic_cast<const QuantizedMatrix*>(array_of(tensor).storage->provider());
}

bool expands_in_tiles(const Tensor& b) {
  const QuantizedMatrix* matrix = quantized_of(b);
  if (matrix == nullptr || b.dim() != 2 || b.numel() == 0) return false;
  const int64_t rows = matrix->shape[0];
  const int64_t columns = matrix->shape[1];
  return (b.shape() == matrix->shape && b.strides() == Shape{columns, 1}) ||
         (b.shape() == Shape{columns, rows} && b.strides() == Shape{1, columns});
}

void multiply_by_tiles(const kernels::Matmul& product, const Tensor& b) {
  const QuantizedMatrix& matrix = *quantized_of(b);
  const int64_t stride = matrix.shape[1];
  const bool is_transposed = b.shape() != matrix.shape || b.strides() != Shape{stride, 1};
  const int64_t depth = b.size(0);
  const int64_t columns = b.size(1);
  const int64_t width = std::min(columns, columns_per_tile(product.a.shape[0], depth, columns));
  const View blocks = acquire(matrix.blocks);
  const Array space = Array::empty({depth * width}, matrix.dtype, b.device());
  for (int64_t first = 0; first < columns; first += width) {
    const int64_t count = std::min(width, columns - first);
    const Shape shape = is_transposed ? Shape{count, depth} : Shape{depth, count};
    const View tile = acquire(Array::over(space.storage, shape, matrix.dtype));
    kernels::launch(b.device(),
                    kernels::ExpandWeights{blocks, matrix.format,
                                           is_transposed ? first * stride : first, stride, tile});
    kernels::Matmul part = product;
    part.b = is_transposed ? kernels::transposed(tile) : tile;
    for (View* operand : {&part.out, &part.bias, &part.addend, &part.aux})
      *operand = columns_in(*operand, first, count);
    if (first > 0) part.row_sums = {};
    kernels::launch(b.device(), part);
  }
}

}  // namespace lockstep

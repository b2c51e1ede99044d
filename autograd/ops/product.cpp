#include "autograd/ops/product.hpp"

#include "autograd/ops/quantized.hpp"
#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/ops/linear.hpp"

namespace lockstep {
namespace {

View with_dense_rows(const Tensor& x, DType dtype) {
  if (!x.defined()) return acquire(x);
  if (x.dtype() != dtype) return acquire(x.to(dtype));
  const Shape& strides = x.strides();
  if (strides[-1] == 1 && (x.dim() == 1 || strides[-2] >= x.size(-1))) return acquire(x);
  return acquire(x.contiguous());
}

View with_dense_rows_or_columns(const Tensor& x, DType dtype) {
  const Shape& strides = x.strides();
  if (x.dtype() == dtype && strides[-2] == 1 && strides[-1] >= x.size(-2)) return acquire(x);
  return with_dense_rows(x, dtype);
}

}  // namespace

void multiply_into(const Tensor& out, const Tensor& a, const Tensor& b,
                   const ProductExtras& extras) {
  const DType dtype = promote(a.dtype(), b.dtype());
  const bool in_tiles = b.dtype() == dtype && expands_in_tiles(b);
  const kernels::Matmul product{.a = with_dense_rows_or_columns(a, dtype),
                                .b = in_tiles ? View() : with_dense_rows_or_columns(b, dtype),
                                .out = acquire(out),
                                .bias = with_dense_rows(extras.bias, out.dtype()),
                                .addend = with_dense_rows(extras.addend, out.dtype()),
                                .epilogue = extras.epilogue,
                                .aux = acquire(extras.aux),
                                .row_sums = acquire(extras.row_sums)};
  in_tiles ? multiply_by_tiles(product, b) : kernels::launch(out.device(), product);
}

Tensor as_rows(const Tensor& x) {
  if (x.dim() == 2) return x;
  const Shape& shape = x.shape();
  return x.reshape({Shape(shape.begin(), shape.end() - 1).numel(), shape[-1]});
}

void set_product_grad(Backward& backward, int input, const Tensor& a, const Tensor& b,
                      const Tensor& row_sums) {
  const Shape& shape = backward.input_shape(input);
  // The kernel writes its operands' type or fp32.
  const DType dtype = promote(backward.grad_dtype(input), promote(a.dtype(), b.dtype()));
  if (backward.create_graph()) {
    const Tensor right = b.to(dtype);
    return backward.set_grad(input, matmul(a.to(dtype), right).reshape(shape));
  }
  const Tensor partial =
      dtype == backward.grad_dtype(input) ? backward.take_partial_grad(input) : Tensor();
  Tensor grad = partial.defined() ? partial.contiguous() : empty(shape, dtype, a.device());
  {
    const Shape matrix{a.size(0), b.size(1)};
    const Tensor out = shape == matrix ? grad : grad.view(matrix);
    multiply_into(out, a, b, {.addend = partial.defined() ? out : Tensor(), .row_sums = row_sums});
  }
  backward.set_grad(input, std::move(grad));
}

}  // namespace lockstep

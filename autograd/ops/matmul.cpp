#include <algorithm>

#include "autograd/ops/product.hpp"
#include "lockstep/autograd/ops/linear.hpp"

namespace lockstep {
namespace {

Tensor as_left(const Tensor& a) { return a.dim() == 1 ? a.unsqueeze(0) : a; }
Tensor as_right(const Tensor& b) { return b.dim() == 1 ? b.unsqueeze(1) : b; }

/// The broadcast of the axes before the last two, if there is one.
std::optional<Shape> common_batch(const Shape& a, const Shape& b) {
  Shape batch;
  for (int axis = -std::max(a.size(), b.size()); axis < -2; ++axis) {
    const int64_t left = -axis <= a.size() ? a[axis] : 1;
    const int64_t right = -axis <= b.size() ? b[axis] : 1;
    if (left != right && left != 1 && right != 1) return std::nullopt;
    batch.push_back(left == 1 ? right : left);
  }
  return batch;
}

Shape with_matrix(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Tensor as_batch(const Tensor& x, const Shape& batch) {
  return x.expand(with_matrix(batch, x.size(-2), x.size(-1)))
      .reshape({batch.numel(), x.size(-2), x.size(-1)});
}

/// The unrecorded product of operands with at least two axes each.
void multiply_batches(const Tensor& out, const Tensor& a, const Tensor& b) {
  if (b.dim() == 2) return multiply_into(as_rows(out), as_rows(a), b);
  const Shape batch(out.shape().begin(), out.shape().end() - 2);
  multiply_into(as_batch(out, batch), as_batch(a, batch), as_batch(b, batch));
}

/// The gradient a · b, before it is summed over the axes along which the input was broadcast.
Tensor batched_grad(const Backward& backward, int input, const Tensor& a, const Tensor& b) {
  const DType dtype = promote(backward.grad_dtype(input), promote(a.dtype(), b.dtype()));
  if (backward.create_graph()) {
    const Tensor right = b.to(dtype);
    return matmul(a.to(dtype), right);
  }
  const Shape shape = with_matrix(*common_batch(a.shape(), b.shape()), a.size(-2), b.size(-1));
  Tensor grad = empty(shape, dtype, a.device());
  multiply_batches(grad, a, b);
  return grad;
}

/// Puts back the axes that a vector operand's result lacks.
Tensor as_matrices(Tensor result, int a_dims, int b_dims) {
  if (b_dims == 1) result = result.unsqueeze(result.dim());
  return a_dims == 1 ? result.unsqueeze(result.dim() - 1) : result;
}

void matmul_backward(Backward& b) {
  const int right_dims = b.input_shape(1).size();
  const Tensor grad = as_matrices(b.grad(), b.input_shape(0).size(), right_dims);
  if (b.needs_grad(0)) {
    const Tensor right = as_right(b.saved(1)).transpose(-2, -1);
    if (right_dims <= 2) {
      set_product_grad(b, 0, as_rows(grad), right);
    } else {
      b.set_grad(0, batched_grad(b, 0, grad, right));
    }
  }
  if (b.needs_grad(1)) {
    const Tensor left = as_left(b.saved(0));
    if (right_dims <= 2) {
      set_product_grad(b, 1, as_rows(left).t(), as_rows(grad));
    } else {
      b.set_grad(1, batched_grad(b, 1, left.transpose(-2, -1), grad));
    }
  }
}

Tensor finish_product(Op& op, const Tensor& a, const Tensor& b) {
  if (!is_floating(a.dtype()) || !is_floating(b.dtype())) {
    fail_op(op, "cannot multiply {} by {}; convert both to a floating-point type with to()",
            a.dtype(), b.dtype());
  }
  if (a.dim() == 0 || b.dim() == 0) {
    fail_op(op, "shapes {} and {} must both have an axis; multiply by a scalar with *", a.shape(),
            b.shape());
  }
  const int64_t inner = b.size(b.dim() == 1 ? 0 : -2);
  if (a.size(-1) != inner) {
    fail_op(op,
            "cannot multiply shapes {} and {}: the left has {} columns and the right {} rows; "
            "transpose or reshape one so that they agree",
            a.shape(), b.shape(), a.size(-1), inner);
  }
  std::optional<Shape> shape = common_batch(a.shape(), b.shape());
  if (!shape) {
    fail_op(op,
            "the batch axes of shapes {} and {} do not broadcast; each pair of sizes before "
            "the last two must be equal or include a 1",
            a.shape(), b.shape());
  }
  if (a.dim() > 1) shape->push_back(a.size(-2));
  if (b.dim() > 1) shape->push_back(b.size(-1));

  op.save(op.needs_grad(1) ? a : Tensor());
  op.save(op.needs_grad(0) ? b : Tensor());
  const Tensor out = empty(*shape, promote(a.dtype(), b.dtype()), op.device());
  multiply_batches(as_matrices(out, a.dim(), b.dim()), as_left(a), as_right(b));
  return op.finish(out, matmul_backward);
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  Op op("matmul", {a, b});
  return finish_product(op, a, b);
}

Tensor bmm(const Tensor& a, const Tensor& b) {
  Op op("bmm", {a, b});
  if (a.dim() != 3 || b.dim() != 3 || a.size(0) != b.size(0)) {
    fail_op(op,
            "shapes {} and {} must have three axes and the same first size; use matmul to "
            "broadcast",
            a.shape(), b.shape());
  }
  return finish_product(op, a, b);
}

}  // namespace lockstep

#include "lockstep/autograd/ops/embedding.hpp"

#include "autograd/ops/dense_view.hpp"
#include "autograd/ops/experts.hpp"
#include "kernels/indexing/embedding.hpp"

namespace lockstep {
namespace {

/// Adds the rows of `values` to those of `table` that `ids` name. It is embedding's adjoint, so
/// each is the other's gradient. `table` is fp32 and is not recorded.
Tensor add_rows(const Tensor& ids, const Tensor& values, Tensor table) {
  Op op("embedding_backward", {values});
  op.save(ids);
  // A sum or a mean over a bag of ids gives them all one row, which need not be copied for each.
  const bool is_bag = ids.dim() > 0 && ids.numel() > 0 && values.dim() == ids.dim() + 1 &&
                      values.strides()[-2] == 0;
  const int64_t bag = is_bag ? values.size(-2) : 1;
  const Tensor rows = is_bag ? values.select(-2, 0) : values;
  kernels::launch(
      op.device(),
      kernels::EmbedGrad{dense_view(ids), dense_view(rows, {ids.numel() / bag, table.size(1)}),
                         acquire(table), bag});
  return op.finish(std::move(table),
                   [](Backward& b) { b.set_grad(0, embedding(b.saved(0), b.grad())); });
}

void embedding_backward(Backward& b) {
  // A tied output layer has left its gradient already, so no second table is needed.
  Tensor table = b.grad_dtype(1) == DType::float32 ? b.take_partial_grad(1) : Tensor();
  const Tensor grad = b.grad();
  if (!table.defined()) table = zeros(b.input_shape(1), DType::float32, grad.device());
  b.set_grad(1, add_rows(b.saved(0), grad, std::move(table)));
}

}  // namespace

Tensor sum_rows_by_id(const Tensor& ids, const Tensor& values, int64_t count) {
  return add_rows(ids, values, zeros({count, values.size(-1)}, DType::float32, values.device()));
}

Tensor embedding(const Tensor& ids, const Tensor& weight) {
  Op op("embedding", {ids, weight});
  if (!is_integer(ids.dtype())) {
    fail_op(op, "the ids are {}; pass integers, and the weight second", ids.dtype());
  }
  if (weight.dim() != 2 || !is_floating(weight.dtype())) {
    fail_op(op, "the weight is {} {}; it must be a floating-point matrix [count, width]",
            weight.dtype(), weight.shape());
  }
  const Tensor wide_ids = ids.to(DType::int64);
  op.save(wide_ids);
  Shape shape = ids.shape();
  shape.push_back(weight.size(1));
  Tensor output = empty(shape, weight.dtype(), op.device());
  kernels::launch(op.device(), kernels::Embed{dense_view(wide_ids), acquire(weight.contiguous()),
                                              dense_view(output, {ids.numel(), shape[-1]})});
  return op.finish(std::move(output), embedding_backward);
}

}  // namespace lockstep

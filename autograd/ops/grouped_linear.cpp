#include <numeric>

#include "autograd/ops/experts.hpp"
#include "autograd/ops/product.hpp"
#include "autograd/ops/quantized.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/shape.hpp"

namespace lockstep {
namespace {

/// A view of each group's rows.
std::vector<View> groups_of(const Tensor& matrix, const std::vector<int64_t>& sizes) {
  View rows = acquire(matrix.contiguous());
  std::vector<View> groups;
  for (const int64_t size : sizes) {
    rows.shape[0] = size;
    groups.push_back(rows);
    if (rows.address == nullptr) continue;
    rows.address = rows.data<std::byte>() + rows.numel() * element_size(rows.dtype);
  }
  return groups;
}

/// out[group] (+)= x[group] · weight(group), or its transpose.
template <class Weight>
void multiply_groups(const Tensor& out, const Tensor& x, const std::vector<int64_t>& sizes,
                     bool transposes, bool adds, const Weight& weight) {
  const std::vector<View> inputs = groups_of(x, sizes);
  const std::vector<View> outputs = groups_of(out, sizes);
  kernels::GroupedMatmul kernel;
  for (int group = 0; group < sizes.size(); ++group) {
    if (sizes[group] == 0) continue;
    if (const Tensor& each = weight(group); expands_in_tiles(each)) {
      multiply_by_tiles(
          {.a = inputs[group], .out = outputs[group], .addend = adds ? outputs[group] : View()},
          transposes ? each.t() : each);
      continue;
    }
    const View matrix = acquire(weight(group).contiguous());
    kernel.products.push_back({.a = inputs[group],
                               .b = transposes ? kernels::transposed(matrix) : matrix,
                               .out = outputs[group],
                               .addend = adds ? outputs[group] : View()});
  }
  kernels::launch(out.device(), kernel);
}

// The inputs and the saved tensors are x, and then the weights.
void recorded_grouped_backward(Backward& b, const Tensor& grad, const std::vector<int64_t>& sizes) {
  const std::vector<Tensor> grads = split(grad, sizes);
  std::vector<Tensor> for_x;
  int64_t first = 0;
  for (int group = 0; group < sizes.size(); first += sizes[group++]) {
    if (b.needs_grad(0)) for_x.push_back(matmul(grads[group], b.saved(group + 1)));
    if (!b.needs_grad(group + 1)) continue;
    set_product_grad(b, group + 1, grads[group].t(), b.saved(0).narrow(0, first, sizes[group]));
  }
  if (b.needs_grad(0)) b.set_grad(0, cat(for_x));
}

void set_weight_grads(Backward& b, const Tensor& grad, const std::vector<int64_t>& sizes) {
  const std::vector<View> inputs = groups_of(b.saved(0), sizes);
  const std::vector<View> grads = groups_of(grad, sizes);
  std::vector<Tensor> results(sizes.size());
  {
    kernels::GroupedMatmul kernel;
    for (int group = 0; group < sizes.size(); ++group) {
      if (!b.needs_grad(group + 1)) continue;
      results[group] = empty(b.input_shape(group + 1), b.grad_dtype(group + 1), grad.device());
      kernel.products.push_back({.a = kernels::transposed(grads[group]),
                                 .b = inputs[group],
                                 .out = acquire(results[group])});
    }
    kernels::launch(grad.device(), kernel);
  }
  for (int group = 0; group < sizes.size(); ++group)
    b.set_grad(group + 1, std::move(results[group]));
}

void set_rows_grad(Backward& b, const Tensor& grad, const std::vector<int64_t>& sizes) {
  const Tensor partial = b.take_partial_grad(0);
  Tensor result = partial.defined() ? partial.contiguous()
                                    : empty(b.input_shape(0), grad.dtype(), grad.device());
  multiply_groups(result, grad, sizes, false, partial.defined(),
                  [&](int group) { return b.saved(group + 1); });
  b.set_grad(0, std::move(result));
}

}  // namespace

Tensor grouped_linear(const Tensor& x, const std::vector<Tensor>& weights,
                      const std::vector<int64_t>& sizes) {
  const DType dtype = weights.at(0).dtype();
  std::vector<Tensor> inputs{x.to(dtype)};
  inputs.insert(inputs.end(), weights.begin(), weights.end());
  Op op("grouped_linear", inputs);
  const Shape& shape = weights[0].shape();
  const auto fits = [&](const Tensor& weight) {
    return weight.shape() == shape && weight.dtype() == dtype;
  };
  if (x.dim() != 2 || shape.size() != 2 || shape[1] != x.size(1) ||
      !std::ranges::all_of(weights, fits) || sizes.size() != weights.size() ||
      std::reduce(sizes.begin(), sizes.end()) != x.size(0)) {
    fail_op(op,
            "x is {} and the first weight {}; give each group a size, and a weight of one shape "
            "and type",
            x.shape(), shape);
  }

  bool trains_weights = false;
  for (int input = 1; input < inputs.size(); ++input) trains_weights |= op.needs_grad(input);
  op.save(trains_weights ? inputs[0] : Tensor());
  for (const Tensor& weight : weights) op.save(op.needs_grad(0) ? weight : Tensor());

  Tensor out = empty({x.size(0), shape[0]}, dtype, op.device());
  multiply_groups(out, inputs[0], sizes, true, false, [&](int group) { return weights[group]; });
  return op.finish(std::move(out), [sizes, trains_weights](Backward& b) {
    const Tensor grad = b.grad().contiguous();
    if (b.create_graph()) return recorded_grouped_backward(b, grad, sizes);
    if (trains_weights) set_weight_grads(b, grad, sizes);
    if (b.needs_grad(0)) set_rows_grad(b, grad, sizes);
  });
}

}  // namespace lockstep

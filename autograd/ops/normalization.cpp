#include "lockstep/autograd/ops/normalization.hpp"

#include "autograd/ops/dense_view.hpp"
#include "kernels/normalization/normalization.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/math.hpp"

namespace lockstep {
namespace {

enum NormInput : int { kNormX, kNormWeight, kNormBias };
constexpr int kStatistics = 2;  // saved after x and the weight

struct Norm {
  int64_t rows;
  int64_t columns;
  bool centered;
  float eps;

  Shape matrix() const { return {rows, columns}; }
};

void recorded_backward(Backward& b, const Norm& norm) {
  const Tensor grad = b.grad().to(DType::float32).reshape(norm.matrix());
  Tensor x = b.saved(kNormX).to(DType::float32).reshape(norm.matrix());
  if (norm.centered) x = x - x.mean(1, true);
  const Tensor scale = rsqrt(square(x).mean(1, true) + norm.eps);
  const Tensor normal = x * scale;
  if (b.needs_grad(kNormX)) {
    const Tensor weight = b.saved(kNormWeight);
    const Tensor weighted = weight.defined() ? grad * weight.reshape({norm.columns}) : grad;
    Tensor result = weighted - normal * (weighted * normal).mean(1, true);
    if (norm.centered) result = result - weighted.mean(1, true);
    b.set_grad(kNormX, (result * scale).reshape(b.input_shape(kNormX)));
  }
  if (b.needs_grad(kNormWeight)) {
    b.set_grad(kNormWeight, (grad * normal).sum(0).reshape(b.input_shape(kNormWeight)));
  }
  if (b.needs_grad(kNormBias)) b.set_grad(kNormBias, grad.sum(0).reshape(b.input_shape(kNormBias)));
}

void fused_backward(Backward& b, const Norm& norm) {
  const Tensor x = b.saved(kNormX);
  const auto new_grad = [&](int input, DType dtype) {
    return b.needs_grad(input) ? empty(b.input_shape(input), dtype, x.device()) : Tensor();
  };
  // Under a residual connection x has a gradient already, and this pass adds to it.
  Tensor grad_x = b.take_partial_grad(kNormX);
  const bool add = grad_x.defined();
  if (!add && b.needs_grad(kNormX)) grad_x = new_grad(kNormX, b.grad_dtype(kNormX));
  Tensor grad_weight = new_grad(kNormWeight, DType::float32);
  Tensor grad_bias = new_grad(kNormBias, DType::float32);
  Tensor chunk_sums;
  if (grad_weight.defined() || grad_bias.defined()) {
    const int64_t chunk = kernels::normalize_chunk_rows(norm.rows);
    chunk_sums =
        empty({(norm.rows + chunk - 1) / chunk, 2, norm.columns}, DType::float32, x.device());
  }
  if (norm.columns > 0) {
    kernels::launch(x.device(),
                    kernels::NormalizeGrad{
                        .grad_output = dense_view(b.grad(), norm.matrix()),
                        .input = dense_view(x, norm.matrix()),
                        .weight = b.needs_grad(kNormX) ? dense_view(b.saved(kNormWeight)) : View(),
                        .centered = norm.centered,
                        .statistics = acquire(b.saved(kStatistics)),
                        .grad_input = dense_view(grad_x, norm.matrix()),
                        .add_to_grad_input = add,
                        .grad_weight = dense_view(grad_weight),
                        .grad_bias = dense_view(grad_bias),
                        .chunk_sums = acquire(chunk_sums)});
  }
  b.set_grad(kNormX, std::move(grad_x));
  b.set_grad(kNormWeight, std::move(grad_weight));
  b.set_grad(kNormBias, std::move(grad_bias));
}

Tensor normalize(const char* name, bool centered, const Tensor& x, const Shape& normalized_shape,
                 const Tensor& weight, const Tensor& bias, double eps) {
  Op op(name, {x, weight, bias});
  const int leading = x.dim() - normalized_shape.size();
  if (normalized_shape.empty() || leading < 0 ||
      Shape(x.shape().begin() + leading, x.shape().end()) != normalized_shape) {
    fail_op(op, "the input's shape {} must end with the normalized shape {}, of one axis or more",
            x.shape(), normalized_shape);
  }
  if (!is_floating(x.dtype())) fail_op(op, "the input is {}; convert it with to()", x.dtype());
  for (const Tensor& factor : {weight, bias}) {
    if (factor.defined() && (factor.shape() != normalized_shape || !is_floating(factor.dtype()))) {
      fail_op(op, "the weight and the bias must be floating-point of shape {}, but one is {} {}",
              normalized_shape, factor.dtype(), factor.shape());
    }
  }
  if (!(eps >= 0)) fail_op(op, "eps is {}; use 0 or more", eps);

  const Norm norm{Shape(x.shape().begin(), x.shape().begin() + leading).numel(),
                  normalized_shape.numel(), centered, static_cast<float>(eps)};
  op.save(x);
  op.save(op.needs_grad(kNormX) ? weight : Tensor());
  Tensor output = empty(x.shape(), weight.defined() ? weight.dtype() : x.dtype(), op.device());
  const Tensor statistics = empty({norm.rows, 2}, DType::float32, op.device());
  if (norm.columns > 0) {
    kernels::launch(op.device(),
                    kernels::Normalize{dense_view(x, norm.matrix()), dense_view(weight),
                                       dense_view(bias), centered, norm.eps,
                                       dense_view(output, norm.matrix()), acquire(statistics)});
  }
  op.save(statistics);
  return op.finish(std::move(output), [norm](Backward& b) {
    b.create_graph() ? recorded_backward(b, norm) : fused_backward(b, norm);
  });
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                  const Tensor& bias, double eps) {
  return normalize("layer_norm", true, x, normalized_shape, weight, bias, eps);
}

Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight, double eps) {
  return normalize("rms_norm", false, x, normalized_shape, weight, {}, eps);
}

}  // namespace lockstep

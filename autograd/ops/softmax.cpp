#include "lockstep/autograd/ops/softmax.hpp"

#include <limits>

#include "autograd/tape/arrays.hpp"
#include "kernels/loss/softmax.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/math.hpp"

namespace lockstep {
namespace {

// The kernels work along rows, so the axis changes places with the last one.
Tensor axis_last(const Tensor& x, int axis) {
  return axis >= x.dim() - 1 ? x.contiguous() : x.transpose(axis, -1).contiguous();
}

Tensor view_as_rows(const Tensor& x) { return x.view({-1, x.dim() == 0 ? 1 : x.size(-1)}); }

int checked_axis(const Op& op, const Tensor& input, int axis) {
  if (!is_floating(array_of(input).dtype)) {
    fail_op(op, "the input is {}; convert it to floating point with to()", input.dtype());
  }
  return wrap_axis(axis, std::max(input.dim(), 1));
}

Tensor softmax_gradient(const Tensor& grad, const Tensor& output, int axis, bool log) {
  const Tensor g = grad.to(DType::float32);
  const Tensor y = output.to(DType::float32);
  const auto total = [&](const Tensor& x) { return x.dim() == 0 ? x : x.sum(axis, true); };
  const Tensor along = total(log ? g : g * y);
  return log ? g - exp(y) * along : y * (g - along);
}

Tensor fused_gradient(const Tensor& grad, const Tensor& output, int axis, bool log) {
  const Tensor y = axis_last(output, axis);
  const Tensor result = empty_like(y);
  if (y.numel() > 0) {
    kernels::launch(y.device(), kernels::SoftmaxGrad{acquire(view_as_rows(axis_last(grad, axis))),
                                                     acquire(view_as_rows(y)),
                                                     acquire(view_as_rows(result)), log});
  }
  return axis_last(result, axis);
}

Tensor normalise(const char* name, const Tensor& input, int given_axis, bool log) {
  Op op(name, {input});
  const int axis = checked_axis(op, input, given_axis);
  const Tensor x = axis_last(input, axis);
  Tensor output = empty_like(x);
  if (x.numel() > 0) {
    kernels::launch(op.device(),
                    kernels::Softmax{acquire(view_as_rows(x)), acquire(view_as_rows(output)), log});
  }
  if (axis < x.dim() - 1) output = wrap(array_of(axis_last(output, axis)));
  op.save(output);
  return op.finish(std::move(output), [axis, log](Backward& b) {
    const auto gradient = b.create_graph() ? softmax_gradient : fused_gradient;
    b.set_grad(0, gradient(b.grad(), b.saved(0), axis, log));
  });
}

// Adding and subtracting the soft sample, as is usual, would leave rounding errors in the ones.
Tensor harden(const Tensor& soft, int axis) {
  Op op("gumbel_softmax", {soft});
  Tensor hard = ones_like(soft);
  if (soft.numel() > 1) hard = scatter(hard.zero_(), axis, topk(soft, 1, axis).indices, 1.0);
  return op.finish(std::move(hard), [](Backward& b) { b.set_grad(0, b.grad()); });
}

Tensor gumbel_noise(const Tensor& logits, const GumbelOptions& options) {
  const Op op("gumbel_softmax", {logits});
  checked_axis(op, logits, options.axis);
  if (!(options.tau > 0)) fail_op(op, "tau is {}, but must be positive", options.tau);
  const Tensor uniform = rand(logits.shape(), DType::float32, op.device());
  return -log(-log(uniform.clamp_(std::numeric_limits<float>::min(), 1 - 0x1p-24)));
}

}  // namespace

Tensor softmax(const Tensor& input, int axis) { return normalise("softmax", input, axis, false); }

Tensor log_softmax(const Tensor& input, int axis) {
  return normalise("log_softmax", input, axis, true);
}

Tensor gumbel_softmax(const Tensor& logits, const GumbelOptions& options) {
  const Tensor noise = gumbel_noise(logits, options);
  const Tensor soft = softmax((logits.to(DType::float32) + noise) / options.tau, options.axis);
  return (options.hard ? harden(soft, options.axis) : soft).to(logits.dtype());
}

}  // namespace lockstep

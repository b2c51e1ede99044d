#include "autograd/ops/recurrence.hpp"

#include "autograd/ops/dense_view.hpp"
#include "kernels/recurrence/causal_convolution.hpp"
#include "kernels/recurrence/delta_rule.hpp"

namespace lockstep {
namespace {

View dense_as(const Tensor& tensor, DType dtype) {
  return tensor.defined() ? acquire(tensor.to(dtype).contiguous()) : View();
}

void check_starts(const Op& op, const Tensor& starts, const Tensor& x) {
  if (!starts.defined() || starts.shape() == Shape{x.size(0), x.size(1)}) return;
  fail_op(op, "document_starts is {} and the input {}; give a start for each token", starts.shape(),
          x.shape());
}

Tensor convolve_along_time(const Tensor& x, const Tensor& weight, const Tensor& starts,
                           bool backwards) {
  Tensor output = empty(x.shape(), x.dtype(), x.device());
  kernels::launch(x.device(), kernels::CausalConvolution{
                                  acquire(x.contiguous()), dense_as(weight.t(), DType::float32),
                                  dense_as(starts, DType::int32), acquire(output), backwards});
  return output;
}

void causal_convolution_backward(Backward& b) {
  b.refuse_create_graph();
  const Tensor grad = b.grad().contiguous();
  if (b.needs_grad(0)) b.set_grad(0, convolve_along_time(grad, b.saved(1), b.saved(2), true));
  if (!b.needs_grad(1)) return;
  const Tensor by_tap = empty({b.input_shape(1)[1], grad.size(2)}, DType::float32, grad.device());
  kernels::launch(grad.device(), kernels::CausalConvolutionWeightGrad{
                                     acquire(b.saved(0).contiguous()), acquire(grad),
                                     dense_as(b.saved(2), DType::int32), acquire(by_tap)});
  b.set_grad(1, by_tap.t().contiguous());
}

kernels::DeltaRuleProblem delta_problem(const Tensor& qkv, const Tensor& log_decay,
                                        const Tensor& beta, const Tensor& starts,
                                        const DeltaRuleOptions& sizes) {
  return {dense_as(qkv, DType::float32),
          sizes.key_heads,
          sizes.key_width,
          sizes.value_width,
          dense_as(log_decay, DType::float32),
          dense_as(beta, DType::float32),
          dense_as(starts, DType::int32)};
}

void check_delta_rule(const Op& op, const Tensor& qkv, const Tensor& log_decay, const Tensor& beta,
                      const DeltaRuleOptions& options) {
  const int64_t value_heads = beta.size(-1);
  if (qkv.dim() != 3 || qkv.numel() == 0 ||
      beta.shape() != Shape{qkv.size(0), qkv.size(1), value_heads} ||
      log_decay.shape() != beta.shape() || options.key_heads < 1 ||
      value_heads % options.key_heads != 0 ||
      qkv.size(2) !=
          2 * options.key_heads * options.key_width + value_heads * options.value_width) {
    fail_op(op,
            "qkv {}, log_decay {} and beta {} do not fit {} key heads of width {} and values of "
            "width {}",
            qkv.shape(), log_decay.shape(), beta.shape(), options.key_heads, options.key_width,
            options.value_width);
  }
  check_starts(op, options.document_starts, qkv);
  if (options.state.defined() && op.recording()) fail_op(op, "a state has no gradient; use NoGrad");
}

}  // namespace

Tensor causal_convolution(const Tensor& x, const Tensor& weight, const Tensor& document_starts) {
  Op op("causal_convolution", {x, weight, document_starts});
  if (x.dim() != 3 || weight.dim() != 2 || weight.size(0) != x.size(2)) {
    fail_op(op, "x {} and weight {} must be [batch, time, channels] and [channels, taps]",
            x.shape(), weight.shape());
  }
  check_starts(op, document_starts, x);
  op.save(op.needs_grad(1) ? x : Tensor());
  op.save(weight);
  op.save(document_starts);
  return op.finish(convolve_along_time(x, weight, document_starts, false),
                   causal_convolution_backward);
}

Tensor gated_delta_rule(const Tensor& qkv, const Tensor& log_decay, const Tensor& beta,
                        const DeltaRuleOptions& options) {
  Op op("gated_delta_rule", {qkv, log_decay, beta, options.document_starts, options.state});
  check_delta_rule(op, qkv, log_decay, beta, options);
  for (const Tensor& input : {qkv, log_decay, beta, options.document_starts}) op.save(input);

  const int64_t heads = beta.size(2);
  const int64_t chunks = (qkv.size(1) + kernels::kDeltaChunk - 1) / kernels::kDeltaChunk;
  const Shape states{qkv.size(0), heads, chunks, options.key_width, options.value_width};
  const Tensor chunk_states =
      op.recording() ? empty(states, DType::float32, op.device()) : Tensor();
  const Tensor output =
      empty({qkv.size(0), qkv.size(1), heads, options.value_width}, DType::float32, op.device());
  kernels::launch(
      op.device(),
      kernels::DeltaRule{delta_problem(qkv, log_decay, beta, options.document_starts, options),
                         acquire(output), acquire(chunk_states), acquire(options.state)});
  op.save(chunk_states);

  const DeltaRuleOptions sizes{options.key_heads, options.key_width, options.value_width};
  return op.finish(output.to(qkv.dtype()), [sizes](Backward& b) {
    b.refuse_create_graph();
    const Tensor grad = b.grad();
    Tensor grads[3];
    for (int i = 0; i < 3; ++i) grads[i] = empty(b.input_shape(i), DType::float32, grad.device());
    kernels::launch(
        grad.device(),
        kernels::DeltaRuleGrad{delta_problem(b.saved(0), b.saved(1), b.saved(2), b.saved(3), sizes),
                               acquire(b.saved(4)), dense_as(grad, DType::float32),
                               acquire(grads[0]), acquire(grads[1]), acquire(grads[2])});
    for (int i = 0; i < 3; ++i) b.set_grad(i, std::move(grads[i]));
  });
}

}  // namespace lockstep

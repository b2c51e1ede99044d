#include "lockstep/autograd/ops/linear.hpp"

#include "autograd/ops/gelu.hpp"
#include "autograd/ops/product.hpp"
#include "lockstep/autograd/ops/activation.hpp"

namespace lockstep {
namespace {

using kernels::Epilogue;

// Both ops take x, the residual, and then each layer's weight and bias.
constexpr int kX = 0;
constexpr int kResidual = 1;
constexpr int kFirstWeight = 2;
constexpr int kSecondWeight = 4;

/// The shape of the layer's result for an input of shape `input`.
Shape checked_result_shape(const Op& op, Shape input, const Tensor& weight, const Tensor& bias) {
  if (weight.dim() != 2 || !is_floating(weight.dtype())) {
    fail_op(op, "the weight is {} {}; pass a floating-point matrix [out, in]", weight.dtype(),
            weight.shape());
  }
  if (input.empty() || input[-1] != weight.size(1)) {
    fail_op(op,
            "the input has shape {}, but the weight {} takes {} features; make that the size "
            "of the input's last axis",
            input, weight.shape(), weight.size(1));
  }
  if (bias.defined() && bias.shape() != Shape{weight.size(0)}) {
    fail_op(op, "the bias has shape {}, but the weight {} needs one of shape [{}]", bias.shape(),
            weight.shape(), weight.size(0));
  }
  input[-1] = weight.size(0);
  return input;
}

void check_input(const Op& op, const Tensor& x, const Tensor& residual, const Shape& result) {
  if (!is_floating(x.dtype())) {
    fail_op(op, "the input is {}; convert it to a floating-point type with to()", x.dtype());
  }
  if (residual.defined() && residual.shape() != result) {
    fail_op(op, "the residual has shape {} and the result {}; add it with + to broadcast",
            residual.shape(), result);
  }
}

/// A recorded cast, so that the op saves the narrow copy. Bad operands are left for the checks.
Tensor in_type_of(const Tensor& weight, const Tensor& x) {
  const bool castable =
      x.defined() && weight.defined() && is_floating(x.dtype()) && is_floating(weight.dtype());
  return castable ? x.to(weight.dtype()) : x;
}

Tensor apply_last_layer(const Shape& shape, const Tensor& rows, const Tensor& weight,
                        const Tensor& bias, const Tensor& residual) {
  const DType dtype =
      residual.defined() ? promote(weight.dtype(), residual.dtype()) : weight.dtype();
  Tensor out = empty(shape, dtype, rows.device());
  multiply_into(as_rows(out), rows, weight.t(),
                {.bias = bias, .addend = residual.defined() ? as_rows(residual) : Tensor()});
  return out;
}

/// The gradients of the weight that is input number `weight`, and of the bias after it.
void set_layer_grads(Backward& b, int weight, const Tensor& grad_rows, const Tensor& input) {
  const int bias = weight + 1;
  Tensor bias_grad;
  if (b.needs_grad(bias) && b.needs_grad(weight) && !b.create_graph()) {
    bias_grad = empty(b.input_shape(bias), DType::float32, grad_rows.device());
  }
  if (b.needs_grad(weight)) set_product_grad(b, weight, grad_rows.t(), as_rows(input), bias_grad);
  if (!b.needs_grad(bias)) return;
  if (!bias_grad.defined()) bias_grad = grad_rows.to(b.grad_dtype(bias)).sum(0);
  b.set_grad(bias, std::move(bias_grad));
}

/// Both ops save x and the first weight in slots 0 and 1.
void first_layer_backward(Backward& b, const Tensor& grad_rows) {
  set_layer_grads(b, kFirstWeight, grad_rows, b.needs_grad(kFirstWeight) ? b.saved(0) : Tensor());
  if (b.needs_grad(kX)) set_product_grad(b, kX, grad_rows, b.saved(1));
}

enum FeedForwardSlot { kSavedX, kUpWeight, kUpBias, kDownWeight, kSums, kHidden };

/// The gradient before GELU, by ops that can be differentiated again.
Tensor recorded_down_backward(Backward& b, const Tensor& grad_rows) {
  const Tensor sums = linear(as_rows(b.saved(kSavedX)), b.saved(kUpWeight), b.saved(kUpBias));
  set_layer_grads(b, kSecondWeight, grad_rows, gelu_tanh(sums));
  return gelu_tanh_gradient(matmul(grad_rows, b.saved(kDownWeight)), sums);
}

/// The gradient before GELU, or undefined if nothing needs it.
Tensor fused_down_backward(Backward& b, const Tensor& grad_rows) {
  const Tensor hidden = b.needs_grad(kSecondWeight) ? b.take_saved(kHidden) : Tensor();
  set_layer_grads(b, kSecondWeight, grad_rows, hidden);
  if (!b.needs_grad(kX) && !b.needs_grad(kFirstWeight) && !b.needs_grad(kFirstWeight + 1))
    return {};
  const Tensor sums = b.saved(kSums);
  Tensor grad = hidden.defined() ? hidden : empty_like(sums);
  multiply_into(grad, grad_rows, b.saved(kDownWeight),
                {.epilogue = Epilogue::gelu_grad, .aux = sums});
  return grad;
}

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const LinearOpOptions& options) {
  const Tensor input = in_type_of(weight, x);
  Op op("linear", {input, options.residual, weight, bias});
  const Shape shape = checked_result_shape(op, input.shape(), weight, bias);
  check_input(op, input, options.residual, shape);
  op.save(op.needs_grad(kFirstWeight) ? input : Tensor());
  op.save(op.needs_grad(kX) ? weight : Tensor());
  const Tensor out = apply_last_layer(shape, as_rows(input), weight, bias, options.residual);
  return op.finish(out, [dtype = weight.dtype()](Backward& b) {
    first_layer_backward(b, as_rows(b.grad()).to(dtype));
    if (b.needs_grad(kResidual)) b.set_grad(kResidual, b.grad());
  });
}

Tensor feed_forward(const Tensor& x, const Tensor& up_weight, const Tensor& up_bias,
                    const Tensor& down_weight, const Tensor& down_bias,
                    const LinearOpOptions& options) {
  const Tensor input = in_type_of(up_weight, x);
  Op op("feed_forward", {input, options.residual, up_weight, up_bias, down_weight, down_bias});
  const Shape hidden_shape = checked_result_shape(op, input.shape(), up_weight, up_bias);
  const Shape shape = checked_result_shape(op, hidden_shape, down_weight, down_bias);
  check_input(op, input, options.residual, shape);
  const DType dtype = up_weight.dtype();
  if (down_weight.dtype() != dtype) {
    fail_op(op, "the weights are {} and {}; give them one type", dtype, down_weight.dtype());
  }
  // A recorded backward pass computes the hidden layer again, whichever gradients are needed.
  for (const Tensor& operand : {input, up_weight, up_bias, down_weight}) op.save(operand);

  const Tensor rows = as_rows(input);
  const Tensor hidden = empty({rows.size(0), up_weight.size(0)}, dtype, op.device());
  const bool passes_gelu =
      op.needs_grad(kX) || op.needs_grad(kFirstWeight) || op.needs_grad(kFirstWeight + 1);
  const Tensor sums = passes_gelu ? empty_like(hidden) : Tensor();
  multiply_into(hidden, rows, up_weight.t(),
                {.bias = up_bias, .epilogue = Epilogue::gelu, .aux = sums});
  op.save(sums);
  op.save(op.needs_grad(kSecondWeight) ? hidden : Tensor());

  const Tensor out = apply_last_layer(shape, hidden, down_weight, down_bias, options.residual);
  return op.finish(out, [dtype](Backward& b) {
    const Tensor grad_rows = as_rows(b.grad()).to(dtype);
    const Tensor before_gelu =
        b.create_graph() ? recorded_down_backward(b, grad_rows) : fused_down_backward(b, grad_rows);
    if (before_gelu.defined()) first_layer_backward(b, before_gelu);
    if (b.needs_grad(kResidual)) b.set_grad(kResidual, b.grad());
  });
}

}  // namespace lockstep

#include "lockstep/autograd/ops/swiglu.hpp"

#include "autograd/ops/dense_view.hpp"
#include "autograd/ops/gelu.hpp"
#include "kernels/elementwise/swiglu.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"

namespace lockstep {
namespace {

void gated_backward(Backward& b, bool uses_gelu) {
  const Tensor grad = b.grad();
  const Tensor gate = b.saved(0).to(grad.dtype());
  const Tensor up = b.saved(1).to(grad.dtype());
  if (b.create_graph() && uses_gelu) {
    if (b.needs_grad(0)) b.set_grad(0, gelu_tanh_gradient(grad * up, gate));
    if (b.needs_grad(1)) b.set_grad(1, grad * gelu_tanh(gate));
    return;
  }
  if (b.create_graph()) {
    const Tensor s = sigmoid(gate);
    if (b.needs_grad(0)) {
      const Tensor growth = 1 + gate * (1 - s);
      b.set_grad(0, grad * up * s * growth);
    }
    if (b.needs_grad(1)) b.set_grad(1, grad * gate * s);
    return;
  }
  Tensor grad_gate = empty_like(grad);
  Tensor grad_up = empty_like(grad);
  kernels::launch(grad.device(),
                  kernels::SwiGluGrad{dense_view(gate), dense_view(up), dense_view(grad),
                                      dense_view(grad_gate), dense_view(grad_up), uses_gelu});
  b.set_grad(0, std::move(grad_gate));
  b.set_grad(1, std::move(grad_up));
}

Tensor gated(const Tensor& gate, const Tensor& up, bool uses_gelu) {
  Op op(uses_gelu ? "geglu_tanh" : "swiglu", {gate, up});
  const DType dtype = promote(gate.dtype(), up.dtype());
  if (gate.shape() != up.shape() || !is_floating(dtype)) {
    fail_op(op, "gate is {} {} and up is {} {}; they must be floating-point and of one shape",
            gate.dtype(), gate.shape(), up.dtype(), up.shape());
  }
  op.save(gate);
  op.save(up);
  Tensor output = empty(gate.shape(), dtype, op.device());
  kernels::launch(op.device(), kernels::SwiGlu{dense_view(gate.to(dtype)), dense_view(up.to(dtype)),
                                               dense_view(output), uses_gelu});
  return op.finish(std::move(output), [uses_gelu](Backward& b) { gated_backward(b, uses_gelu); });
}

}  // namespace

Tensor swiglu(const Tensor& gate, const Tensor& up) { return gated(gate, up, false); }

Tensor geglu_tanh(const Tensor& gate, const Tensor& up) { return gated(gate, up, true); }

}  // namespace lockstep

#include "kernels/loss/output_loss.hpp"

#include "kernels/matmul/matmul.hpp"

namespace lockstep::kernels {

namespace {

/// OutputLoss has counted the operations already.
void multiply(Device device, const Matmul& product) {
  count_kernel_operations(-product.operations());
  launch(device, product);
}

}  // namespace

void multiply_out_gradients(Device device, const OutputLoss& k, const View& hidden) {
  if (k.grad_hidden) {
    multiply(device, {.a = k.grad_logits, .b = k.weight, .out = k.grad_hidden});
  }
  if (k.grad_weight) {
    multiply(device, {.a = transposed(k.grad_logits),
                      .b = hidden,
                      .out = k.grad_weight,
                      .addend = k.adds_to_grad_weight ? k.grad_weight : View()});
  }
}

void output_loss_by_steps(Device device, const OutputLoss& k) {
  multiply(device, {.a = k.hidden, .b = transposed(k.weight), .out = k.logits});
  launch(device, RowCrossEntropy{k.logits, k.targets, k.ignore_index, k.losses, k.grad_logits,
                                 k.factor, k.softcap});
  multiply_out_gradients(device, k, k.hidden);
}

}  // namespace lockstep::kernels

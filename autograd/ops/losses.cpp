// Losses that compare input and target element by element.
#include "lockstep/autograd/ops/losses.hpp"

#include <limits>

#include "autograd/ops/loss_reduction.hpp"
#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/math.hpp"

namespace lockstep {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using LossFormula = Tensor (*)(const Tensor& input, const Tensor& target);

void check_shapes(const char* name, const Tensor& input, const Tensor& target) {
  const Op op(name, {input, target});
  if (array_of(input).shape != array_of(target).shape) {
    fail_op(op,
            "the input has shape {} and the target {}; reshape one of them, or expand() it if "
            "broadcasting is meant",
            input.shape(), target.shape());
  }
}

Tensor pairwise(const char* name, const Tensor& input, const Tensor& target, Reduction reduction,
                LossFormula formula) {
  check_shapes(name, input, target);
  const Tensor wide_target = target.to(DType::float32);
  return reduce_losses(formula(input.to(DType::float32), wide_target), reduction);
}

Tensor squared_error(const Tensor& x, const Tensor& target) { return square(x - target); }
Tensor absolute_error(const Tensor& x, const Tensor& target) { return abs(x - target); }

Tensor floored(const Tensor& logarithm) { return clamp(logarithm, -100, kInfinity); }

// The next two have rules of their own: those of their formulas fail at 0 or 1.
Tensor probability_loss(const Tensor& probability, const Tensor& target) {
  Op op("binary_cross_entropy", {probability, target});
  op.save(probability);
  op.save(target);
  const Tensor log_of_no = floored(log1p(-probability));
  const Tensor for_yes = target * floored(log(probability));
  Tensor losses = (target - 1) * log_of_no - for_yes;
  return op.finish(std::move(losses), [](Backward& b) {
    const Tensor p = b.saved(0);
    if (b.needs_grad(0)) {
      const Tensor variance = clamp(p * (1 - p), 1e-12, kInfinity);
      b.set_grad(0, b.grad() * (p - b.saved(1)) / variance);
    }
    if (!b.needs_grad(1)) return;
    const Tensor log_of_yes = floored(log(p));
    b.set_grad(1, b.grad() * (floored(log1p(-p)) - log_of_yes));
  });
}

Tensor logit_loss(const Tensor& logit, const Tensor& target) {
  Op op("binary_cross_entropy_with_logits", {logit, target});
  op.save(logit);
  op.save(target);
  const Tensor curve = log1p(exp(-abs(logit)));
  const Tensor agreement = logit * target;
  Tensor losses = relu(logit) - agreement + curve;
  return op.finish(std::move(losses), [](Backward& b) {
    const Tensor x = b.saved(0);
    if (b.needs_grad(0)) b.set_grad(0, b.grad() * (sigmoid(x) - b.saved(1)));
    if (b.needs_grad(1)) b.set_grad(1, b.grad() * -x);
  });
}

// A class that the target rules out adds nothing, although its logarithm is infinite.
Tensor divergence(const Tensor& x, const Tensor& target) {
  const Tensor ruled_out = eq(target, 0);
  return target * masked_fill(log(masked_fill(target, ruled_out, 1)) - x, ruled_out, 0);
}

Tensor divergence_of_logs(const Tensor& x, const Tensor& target) {
  const Tensor gap = masked_fill(target - x, eq(target, -kInfinity), 0);
  return exp(target) * gap;
}

}  // namespace

Tensor reduce_losses(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::none || losses.dim() == 0) return losses;
  if (reduction == Reduction::mean) return losses.mean();
  if (reduction == Reduction::sum) return losses.sum();
  return losses.sum() / static_cast<double>(losses.size(0));
}

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  return pairwise("mse_loss", input, target, reduction, squared_error);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  return pairwise("l1_loss", input, target, reduction, absolute_error);
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, Reduction reduction) {
  return pairwise("binary_cross_entropy", input, target, reduction, probability_loss);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        Reduction reduction) {
  return pairwise("binary_cross_entropy_with_logits", input, target, reduction, logit_loss);
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivOptions& options) {
  return pairwise("kl_div", input, target, options.reduction,
                  options.log_target ? divergence_of_logs : divergence);
}

}  // namespace lockstep

#include "lockstep/autograd/ops/linear_cross_entropy.hpp"

#include <algorithm>
#include <utility>

#include "autograd/ops/dense_view.hpp"
#include "autograd/ops/output_scores.hpp"
#include "kernels/loss/output_loss.hpp"
#include "kernels/matmul/matmul.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/autograd/ops/softmax.hpp"

namespace lockstep {
namespace {

enum HeadSlot : int { kHeadInput, kHeadWeight, kTargets, kShare, kGradHidden, kGradWeight };

/// The logits' gradient is computed before the loss scale is known. In fp16 it would underflow, so
/// there it is not divided by the count of targets, and is multiplied by this. It is at most 1.
constexpr float kFloat16Boost = 0x1p15F;

/// Each chunk reads the whole weight and its gradient, so chunks are as large as they can be while
/// their logits take no more memory than that gradient does, or than a cache holds. Tensor cores
/// multiply so few 16-bit rows in less time than that reading takes, and so get more.
/// Without that gradient, a chunk needs only enough rows to pay for reading the weight.
int64_t rows_per_chunk(int64_t rows, const Tensor& weight, bool has_gradient) {
  constexpr int64_t kCachedLogits = int64_t{1} << 20;
  constexpr int64_t kEnoughRows = 4096;
  const int64_t for_tensor_cores =
      weight.dtype() == DType::float32 ? 0 : std::min((rows + 7) / 8, kEnoughRows);
  constexpr int64_t kRowsWithoutGradient = 256;
  const int64_t for_speed =
      has_gradient ? std::max(weight.size(1), for_tensor_cores)
                   : std::max(std::min(weight.size(1), kRowsWithoutGradient), for_tensor_cores / 4);
  const int64_t most = std::max({for_speed, kCachedLogits / (weight.size(0) + 1), int64_t{1}});
  const int64_t chunks = std::max<int64_t>((rows + most - 1) / most, 1);
  return (rows + chunks - 1) / chunks;
}

/// A matrix whose rows are aligned for vectors.
Tensor empty_aligned(int64_t rows, int64_t columns, DType dtype, Device device) {
  constexpr int64_t kAlignment = 16;
  const int64_t stride = (columns + kAlignment - 1) / kAlignment * kAlignment;
  return empty({rows, stride}, dtype, device).narrow(1, 0, columns);
}

/// The operands as matrices of one type, and what is computed from them, in fp32.
struct OutputLayer {
  Tensor hidden;
  Tensor weight;
  Tensor targets;
  int64_t ignore_index;
  Tensor grad_factor;
  Tensor losses;
  Tensor grad_hidden;  // either gradient may be undefined
  Tensor grad_weight;
  float softcap;
  Tensor predictions;  // if they are asked for, and then no gradient is

  void run() const {
    const Device device = weight.device();
    const int64_t rows = hidden.size(0);
    const int64_t chunk = rows_per_chunk(rows, weight, grad_weight.defined());
    const Tensor logits = empty_aligned(chunk, weight.size(0), DType::float32, device);
    Tensor grads;
    if (grad_hidden.defined() || grad_weight.defined()) {
      grads = weight.dtype() == DType::float32
                  ? logits
                  : empty_aligned(chunk, weight.size(0), weight.dtype(), device);
    }
    if (rows == 0 && grad_weight.defined()) grad_weight.zero_();
    const View fetched = acquire(weight);  // a sharded weight is gathered once, not for each chunk
    for (int64_t first = 0; first < rows; first += chunk) {
      const int64_t count = std::min(chunk, rows - first);
      run_chunk(first, logits.narrow(0, 0, count),
                grads.defined() ? grads.narrow(0, 0, count) : Tensor());
    }
  }

  void run_chunk(int64_t first, const Tensor& logits, const Tensor& grads) const {
    const auto part = [&](const Tensor& all) { return all.narrow(0, first, logits.size(0)); };
    if (predictions.defined()) {
      kernels::launch(weight.device(), kernels::Matmul{.a = acquire(part(hidden)),
                                                       .b = acquire(weight.t()),
                                                       .out = acquire(logits)});
      part(predictions).copy_(argmax(logits, 1));
      kernels::launch(weight.device(), kernels::RowCrossEntropy{acquire(logits),
                                                                acquire(part(targets)),
                                                                ignore_index,
                                                                acquire(part(losses)),
                                                                {},
                                                                acquire(grad_factor),
                                                                softcap});
      return;
    }
    kernels::launch(
        weight.device(),
        kernels::OutputLoss{
            .hidden = acquire(part(hidden)),
            .weight = acquire(weight),
            .targets = acquire(part(targets)),
            .ignore_index = ignore_index,
            .factor = acquire(grad_factor),
            .logits = acquire(logits),
            .grad_logits = acquire(grads),
            .losses = acquire(part(losses)),
            .grad_hidden =
                acquire(grad_hidden.defined() ? part(grad_hidden.view(hidden.shape())) : Tensor()),
            .grad_weight = acquire(grad_weight),
            .adds_to_grad_weight = first > 0,
            .softcap = softcap});
  }
};

void scale_saved_grads(Backward& b, bool boosted) {
  const Tensor factor = boosted ? b.grad() * b.saved(kShare) / kFloat16Boost : b.grad();
  for (const int input : {kHeadInput, kHeadWeight}) {
    if (!b.needs_grad(input)) continue;
    Tensor grad = b.take_saved(kGradHidden + input);
    const DType dtype = b.grad_dtype(input);
    Tensor scaled = dtype == DType::float32 ? grad : empty(grad.shape(), dtype, grad.device());
    kernels::launch(grad.device(),
                    kernels::ScaleBy{acquire(grad), acquire(factor), acquire(scaled)});
    grad = {};  // the sum below may be done in place only if nothing else holds the result
    b.set_grad(input, std::move(scaled));
  }
}

void recorded_backward(Backward& b, int64_t ignore_index, float softcap) {
  const Tensor weight = b.saved(kHeadWeight).to(DType::float32);
  const Tensor targets = b.saved(kTargets).unsqueeze(1);
  const Tensor hidden =
      b.saved(kHeadInput).to(DType::float32).reshape({targets.size(0), weight.size(1)});
  const Tensor wanted =
      (arange(weight.size(0), DType::int64, weight.device()) == targets).to(DType::float32);
  Tensor logits = linear(hidden, weight);
  if (softcap > 0) logits = tanh(logits / softcap) * softcap;
  Tensor errors = softmax(logits, 1) - wanted;
  if (softcap > 0) errors = errors * (1 - square(logits / softcap));
  const Tensor factor = b.grad() * b.saved(kShare);
  const Tensor grad = masked_fill(errors, targets == ignore_index, 0) * factor;
  if (b.needs_grad(kHeadInput))
    b.set_grad(kHeadInput, matmul(grad, weight).reshape(b.input_shape(kHeadInput)));
  if (b.needs_grad(kHeadWeight)) b.set_grad(kHeadWeight, matmul(grad.t(), hidden));
}

void check_head(const Op& op, const Tensor& hidden, const Tensor& weight, const Tensor& targets) {
  const Shape& shape = hidden.shape();
  if (weight.dim() != 2 || shape.empty() || shape[-1] != weight.size(1) ||
      Shape(shape.begin(), shape.end() - 1) != targets.shape()) {
    fail_op(op,
            "hidden {}, weight {} and targets {} must be [..., width], [classes, width] and [...]",
            shape, weight.shape(), targets.shape());
  }
  if (!is_floating(hidden.dtype()) || !is_floating(weight.dtype()) ||
      !is_integer(targets.dtype())) {
    fail_op(op,
            "hidden is {}, weight {} and targets {}; the first two must be floating-point and the "
            "targets integers",
            hidden.dtype(), weight.dtype(), targets.dtype());
  }
}

Tensor output_loss(const Tensor& hidden, const Tensor& weight, const Tensor& targets,
                   int64_t ignore_index, const LogitOptions& options, Tensor* accuracy) {
  if (options.scale != 1) {
    return output_loss(hidden * options.scale, weight, targets, ignore_index,
                       {.softcap = options.softcap}, accuracy);
  }
  Op op("linear_cross_entropy", {hidden, weight, targets});
  const auto softcap = static_cast<float>(options.softcap);
  if (!(softcap >= 0 && softcap < INFINITY))
    fail_op(op, "softcap is {}; use 0 for none, or more", softcap);
  check_head(op, hidden, weight, targets);
  const Device device = op.device();
  const int64_t rows = targets.numel();
  const Tensor classes = targets.to(DType::int64).contiguous().view({rows});
  const Tensor share = empty({}, DType::float32, device);
  kernels::launch(
      device, kernels::TargetShare{acquire(classes), ignore_index, weight.size(0), acquire(share)});
  for (const Tensor& tensor : {hidden, weight, classes, share}) op.save(tensor);

  const auto new_grad = [&](int input, const Tensor& model) {
    return op.needs_grad(input) ? empty(model.shape(), DType::float32, device) : Tensor();
  };
  const bool boosted = weight.dtype() == DType::float16;
  const OutputLayer layer{
      .hidden = hidden.to(weight.dtype()).contiguous().view({rows, weight.size(1)}),
      .weight = weight.contiguous(),
      .targets = classes,
      .ignore_index = ignore_index,
      .grad_factor = boosted ? full({}, kFloat16Boost, DType::float32, device) : share,
      .losses = empty({rows}, DType::float32, device),
      .grad_hidden = new_grad(kHeadInput, hidden),
      .grad_weight = new_grad(kHeadWeight, weight),
      .softcap = softcap,
      .predictions = accuracy != nullptr ? empty({rows}, DType::int64, device) : Tensor()};
  layer.run();
  if (accuracy != nullptr)
    *accuracy = (layer.predictions == classes).to(DType::float32).sum() * share;
  op.save(layer.grad_hidden);
  op.save(layer.grad_weight);
  return op.finish(layer.losses.sum() * share, [=](Backward& b) {
    b.create_graph() ? recorded_backward(b, ignore_index, softcap) : scale_saved_grads(b, boosted);
  });
}

}  // namespace

Tensor linear_cross_entropy(const Tensor& hidden, const Tensor& weight, const Tensor& targets,
                            int64_t ignore_index, const LogitOptions& options) {
  return output_loss(hidden, weight, targets, ignore_index, options, nullptr);
}

std::pair<Tensor, Tensor> loss_and_accuracy(const Tensor& hidden, const Tensor& weight,
                                            const Tensor& targets, int64_t ignore_index,
                                            const LogitOptions& options) {
  const NoGrad no_grad;
  Tensor accuracy;
  Tensor loss = output_loss(hidden, weight, targets, ignore_index, options, &accuracy);
  return {std::move(loss), std::move(accuracy)};
}

}  // namespace lockstep

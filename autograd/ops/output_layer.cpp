#include "autograd/ops/output_layer.hpp"

#include <algorithm>

#include "autograd/ops/dense_view.hpp"
#include "kernels/loss/output_loss.hpp"
#include "kernels/matmul/matmul.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/softmax.hpp"

namespace lockstep {
namespace {

constexpr int64_t kNoIgnoredClass = -1;

/// One output layer's products, for a chunk of rows at a time.
class ChunkedOutput {
 public:
  ChunkedOutput(const Tensor& hidden, const Tensor& weight)
      : weight_(weight.contiguous()),
        hidden_(hidden.to(weight.dtype()).contiguous()),
        fetched_(acquire(weight_)) {}

  /// As many as keep so many `copies` of the logits within the size of the weight's gradient, or of
  /// a cache.
  int64_t chunk_rows(int64_t copies) const {
    constexpr int64_t kCachedLogits = int64_t{1} << 20;
    const int64_t most =
        std::max(weight_.size(1), kCachedLogits / (weight_.size(0) + 1)) / copies + 1;
    const int64_t chunks = std::max<int64_t>((hidden_.size(0) + most - 1) / most, 1);
    return std::max<int64_t>((hidden_.size(0) + chunks - 1) / chunks, 1);
  }

  /// A logit's gradient is at most 1, and would underflow in fp16 unless multiplied by this.
  double boost() const { return weight_.dtype() == DType::float16 ? 0x1p14 : 1; }

  Tensor logits(int64_t first, int64_t count) const {
    Tensor logits = empty({count, weight_.size(0)}, DType::float32, weight_.device());
    multiply(hidden_.narrow(0, first, count), weight_.t(), logits);
    return logits;
  }

  /// Writes each row's cross-entropy, and with `wants_grad` returns the logits' boosted gradient.
  Tensor cross_entropy(int64_t first, const Tensor& targets, float softcap, const Tensor& losses,
                       bool wants_grad) const {
    const Tensor scores = logits(first, targets.size(0));
    Tensor grad;
    if (wants_grad) {
      grad = weight_.dtype() == DType::float32
                 ? scores
                 : empty(scores.shape(), weight_.dtype(), scores.device());
    }
    const Tensor factor = full({}, boost(), DType::float32, scores.device());
    kernels::launch(scores.device(), kernels::RowCrossEntropy{
                                         acquire(scores), acquire(targets), kNoIgnoredClass,
                                         acquire(losses), acquire(grad), acquire(factor), softcap});
    return grad;
  }

  /// Carries a chunk's gradient on to the operands that have one. Its rows count by `factors`, if
  /// those are given.
  void propagate(int64_t first, const Tensor& grad_logits, const Tensor& factors,
                 const Tensor& grad_hidden, const Tensor& grad_weight, bool adds) const {
    const int64_t count = grad_logits.size(0);
    if (grad_hidden.defined()) {
      const Tensor part = grad_hidden.narrow(0, first, count);
      multiply(grad_logits, weight_, part);
      if (factors.defined()) part.mul_(factors);
    }
    if (!grad_weight.defined()) return;
    Tensor rows = hidden_.narrow(0, first, count);
    if (factors.defined()) rows = (rows * factors).to(weight_.dtype());
    multiply(grad_logits.t(), rows, grad_weight, adds);
  }

 private:
  static void multiply(const Tensor& a, const Tensor& b, const Tensor& out, bool adds = false) {
    kernels::launch(out.device(), kernels::Matmul{.a = acquire(a),
                                                  .b = acquire(b),
                                                  .out = acquire(out),
                                                  .addend = acquire(adds ? out : Tensor())});
  }

  Tensor weight_;
  Tensor hidden_;
  View fetched_;  // a sharded weight is gathered once, not for each chunk
};

Tensor scaled_hidden(const OutputOperands& output) {
  return output.options.scale == 1 ? output.hidden : output.hidden * output.options.scale;
}

void check_output(const Op& op, const OutputOperands& output, const Tensor& targets) {
  if (output.hidden.dim() == 2 && output.weight.dim() == 2 && targets.dim() == 1 &&
      output.hidden.size(1) == output.weight.size(1) && output.hidden.size(0) == targets.size(0) &&
      targets.size(0) > 0)
    return;
  fail_op(op,
          "hidden {}, weight {} and targets {} must be [rows, width], [classes, width] and [rows]",
          output.hidden.shape(), output.weight.shape(), targets.shape());
}

/// 1 / the count of targets. It also refuses one that is no class.
Tensor share_of_target(const Tensor& targets, int64_t ignore_index, int64_t classes) {
  Tensor share = empty({}, DType::float32, targets.device());
  kernels::launch(targets.device(),
                  kernels::TargetShare{acquire(targets), ignore_index, classes, acquire(share)});
  return share;
}

Tensor fp32_like_if(bool is_needed, const Tensor& model) {
  return is_needed ? empty(model.shape(), DType::float32, model.device()) : Tensor();
}

/// A row's weight is known only now, so all chunks but the last, which was kept, are computed
/// again.
void log_probs_backward(Backward& b, float softcap) {
  b.refuse_create_graph();
  const Tensor hidden = b.saved(0);
  const Tensor weight = b.saved(1);
  const Tensor targets = b.saved(2);
  const ChunkedOutput layer(hidden, weight);
  const int64_t rows = targets.size(0);
  const int64_t chunk = layer.chunk_rows(2);
  const int64_t last = (rows - 1) / chunk * chunk;
  const Tensor factors = (b.grad() * (-1 / layer.boost())).unsqueeze(1);
  const Tensor losses = empty({chunk}, DType::float32, hidden.device());
  Tensor grad_hidden = fp32_like_if(b.needs_grad(0), hidden);
  Tensor grad_weight = fp32_like_if(b.needs_grad(1), weight);
  for (int64_t first = last; first >= 0; first -= chunk) {
    const int64_t count = std::min(chunk, rows - first);
    const Tensor grad = first == last ? b.saved(3)
                                      : layer.cross_entropy(first, targets.narrow(0, first, count),
                                                            softcap, losses, true);
    layer.propagate(first, grad, factors.narrow(0, first, count), grad_hidden, grad_weight,
                    first != last);
  }
  if (b.needs_grad(0)) b.set_grad(0, std::move(grad_hidden));
  if (b.needs_grad(1)) b.set_grad(1, std::move(grad_weight));
}

Tensor with_softcap(const Tensor& logits, double softcap) {
  return softcap > 0 ? tanh(logits / softcap) * softcap : logits;
}

/// Each row's divergence. `grad`, if it is defined, receives `factor` × (student - teacher).
Tensor divergence_of_rows(const Tensor& student, const Tensor& teacher, double temperature,
                          double factor, const Tensor& grad) {
  const int64_t classes = std::min(student.size(1), teacher.size(1));
  const auto softened = [&](const Tensor& logits) {
    const Tensor shared = logits.narrow(1, 0, classes);
    return log_softmax(temperature == 1 ? shared : shared / temperature, 1);
  };
  const Tensor given = softened(student);
  const Tensor wanted = softened(teacher);
  const Tensor probabilities = exp(wanted);
  if (grad.defined()) grad.narrow(1, 0, classes).add_(exp(given).sub_(probabilities), factor);
  return wanted.sub_(given).mul_(probabilities).sum(1);
}

}  // namespace

Tensor linear_log_probs(const OutputOperands& output, const Tensor& targets) {
  const Tensor hidden = scaled_hidden(output);
  Op op("linear_log_probs", {hidden, output.weight, targets});
  check_output(op, output, targets);
  share_of_target(targets, kNoIgnoredClass, output.weight.size(0));
  for (const Tensor& tensor : {hidden, output.weight, targets}) op.save(tensor);
  const auto softcap = static_cast<float>(output.options.softcap);
  const ChunkedOutput layer(hidden, output.weight);
  const int64_t rows = targets.size(0);
  const int64_t chunk = layer.chunk_rows(2);
  const Tensor losses = empty({rows}, DType::float32, op.device());
  Tensor last_grad;
  for (int64_t first = 0; first < rows; first += chunk) {
    const int64_t count = std::min(chunk, rows - first);
    const Tensor wanted = targets.narrow(0, first, count);
    last_grad = layer.cross_entropy(first, wanted, softcap, losses.narrow(0, first, count),
                                    op.recording() && first + count == rows);
  }
  op.save(last_grad);
  return op.finish(-losses, [softcap](Backward& b) { log_probs_backward(b, softcap); });
}

std::pair<Tensor, Tensor> linear_distillation(const OutputOperands& student,
                                              const OutputOperands& teacher, const Tensor& targets,
                                              int64_t ignore_index, double temperature,
                                              double alpha) {
  constexpr int64_t kCopiesOfLogits = 4;
  const Tensor hidden = scaled_hidden(student);
  Op op("linear_distillation", {hidden, student.weight, targets});
  check_output(op, student, targets);
  check_output(op, teacher, targets);
  const Tensor share = share_of_target(targets, ignore_index, student.weight.size(0));
  const ChunkedOutput layer(hidden, student.weight);
  const ChunkedOutput taught(scaled_hidden(teacher), teacher.weight);
  const int64_t rows = targets.size(0);
  const int64_t chunk = layer.chunk_rows(kCopiesOfLogits);
  const double softcap = student.options.softcap;
  const double boost = layer.boost() / std::max(temperature, 1.0);
  const Tensor hard_factor = full({}, (1 - alpha) * boost, DType::float32, op.device());
  const Tensor is_ignored = targets == ignore_index;
  const Tensor entropies = empty({rows}, DType::float32, op.device());
  const Tensor divergences = empty({rows}, DType::float32, op.device());
  const Tensor grad_hidden = fp32_like_if(op.needs_grad(0), hidden);
  const Tensor grad_weight = fp32_like_if(op.needs_grad(1), student.weight);
  for (int64_t first = 0; first < rows; first += chunk) {
    const int64_t count = std::min(chunk, rows - first);
    const auto part = [&](const Tensor& all) { return all.narrow(0, first, count); };
    const Tensor logits = with_softcap(layer.logits(first, count), softcap);
    const Tensor scratch = logits.clone();
    const Tensor grad = op.recording() ? scratch : Tensor();
    kernels::launch(op.device(), kernels::RowCrossEntropy{acquire(scratch), acquire(part(targets)),
                                                          ignore_index, acquire(part(entropies)),
                                                          acquire(grad), acquire(hard_factor)});
    part(divergences)
        .copy_(divergence_of_rows(
            logits, with_softcap(taught.logits(first, count), teacher.options.softcap), temperature,
            alpha * temperature * boost, grad));
    if (!grad.defined()) continue;
    if (softcap > 0) grad.mul_(1 - square(logits / softcap));
    grad.masked_fill_(part(is_ignored).unsqueeze(1), 0);
    layer.propagate(first, grad.to(student.weight.dtype()), {}, grad_hidden, grad_weight,
                    first > 0);
  }
  for (const Tensor& tensor : {grad_hidden, grad_weight, share}) op.save(tensor);
  Tensor divergence = masked_fill(divergences, is_ignored, 0).sum() * share;
  const Tensor from_teacher = divergence * (alpha * temperature * temperature);
  const Tensor loss = from_teacher + entropies.sum() * share * (1 - alpha);
  return {op.finish(loss,
                    [boost](Backward& b) {
                      b.refuse_create_graph();
                      const Tensor factor = b.grad() * b.saved(2) / boost;
                      for (const int input : {0, 1}) {
                        if (!b.needs_grad(input)) continue;
                        Tensor grad = b.take_saved(input);
                        grad.mul_(factor);
                        b.set_grad(input, std::move(grad));
                      }
                    }),
          std::move(divergence)};
}

}  // namespace lockstep

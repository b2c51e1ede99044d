// Losses over classes: cross_entropy and nll_loss.
#include "autograd/ops/indexing.hpp"
#include "autograd/ops/loss_reduction.hpp"
#include "autograd/tape/arrays.hpp"
#include "kernels/loss/softmax.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/softmax.hpp"

namespace lockstep {
namespace {

int class_axis(const Tensor& input) { return input.dim() == 1 ? 0 : 1; }

// Returns the shape of the unreduced losses.
Shape check_arguments(const char* name, const Tensor& input, const Tensor& target,
                      const ClassLossOptions& options) {
  const Op op(name, {input, target, options.weight});
  const Shape& shape = array_of(input).shape;
  if (shape.empty() || shape[class_axis(input)] == 0 || !is_floating(input.dtype())) {
    fail_op(op,
            "the input is {} {}; give floating-point [C], [N, C] or [N, C, ...] with C positive",
            input.dtype(), shape);
  }
  const int64_t classes = shape[class_axis(input)];
  Shape losses = shape;
  losses.erase(class_axis(input));
  if (array_of(target).shape != (is_floating(target.dtype()) ? shape : losses)) {
    fail_op(op,
            "the target is {} {}, but the input {}, whose classes lie on axis {}, needs integer "
            "classes {} or probabilities {}",
            target.dtype(), target.shape(), shape, class_axis(input), losses, shape);
  }
  if (options.weight.defined() && options.weight.shape() != Shape{classes}) {
    fail_op(op, "the weight has shape {}, but the input {} needs [{}]", options.weight.shape(),
            shape, classes);
  }
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail_op(op, "label_smoothing is {}, but must be from 0 to 1", options.label_smoothing);
  }
  return losses;
}

// [rows, C]
Tensor classes_last(const Tensor& input) {
  if (input.dim() == 2) return input;
  if (input.dim() == 1) return input.unsqueeze(0);
  return input.flatten(2).transpose(1, 2).flatten(0, 1);
}

Tensor composite_gradient(const Tensor& grad, const Tensor& logits, const Tensor& classes,
                          int64_t ignore_index, double smoothing) {
  const int64_t count = logits.size(1);
  const Tensor ignored = eq(classes, static_cast<double>(ignore_index));
  const Tensor chosen = one_hot(masked_fill(classes, ignored, 0), count).to(DType::float32);
  const Tensor wanted = chosen * (1 - smoothing) + smoothing / static_cast<double>(count);
  const Tensor errors = softmax(logits.to(DType::float32), 1) - wanted;
  return masked_fill(grad, ignored, 0).unsqueeze(1) * errors;
}

// It keeps the logits and two numbers a row, and never writes the probabilities.
Tensor fused_losses(const Tensor& logits, const Tensor& classes, const ClassLossOptions& options) {
  Op op("cross_entropy", {logits, classes});
  op.save(logits);
  op.save(classes);
  const int64_t ignore_index = options.ignore_index;
  const auto smoothing = static_cast<float>(options.label_smoothing);
  Tensor losses = empty(classes.shape(), DType::float32, op.device());
  const Tensor normalizers = empty({classes.numel(), 2}, DType::float32, op.device());
  kernels::launch(op.device(),
                  kernels::CrossEntropy{acquire(logits.contiguous()),
                                        {acquire(classes.contiguous()), ignore_index, smoothing},
                                        acquire(losses),
                                        acquire(normalizers)});
  op.save(normalizers);
  return op.finish(std::move(losses), [ignore_index, smoothing](Backward& b) {
    const Tensor x = b.saved(0);
    if (b.create_graph()) {
      return b.set_grad(0, composite_gradient(b.grad(), x, b.saved(1), ignore_index, smoothing));
    }
    const Tensor result = empty(x.shape(), x.dtype(), x.device());
    kernels::launch(x.device(), kernels::CrossEntropyGrad{
                                    acquire(x.contiguous()),
                                    {acquire(b.saved(1).contiguous()), ignore_index, smoothing},
                                    acquire(b.saved(2)),
                                    acquire(b.grad()),
                                    acquire(result)});
    b.set_grad(0, result);
  });
}

Tensor weighted(const Tensor& log_probabilities, const ClassLossOptions& options) {
  const Tensor values = log_probabilities.to(DType::float32);
  return options.weight.defined() ? values * options.weight : values;
}

// The entry of each row that its class names, and 0 where the row is ignored.
Tensor pick(const char* name, const Tensor& rows, const Tensor& classes, const Tensor& ignored) {
  const Tensor index = masked_fill(classes, ignored, 0).unsqueeze(1);
  return masked_fill(gather_for(name, rows, 1, index).squeeze(1), ignored, 0);
}

Tensor class_loss(const char* name, const Tensor& input, const Tensor& target,
                  const ClassLossOptions& options, bool from_logits) {
  const Shape shape = check_arguments(name, input, target, options);
  const Tensor rows = classes_last(input);
  const double smoothing = options.label_smoothing;
  const auto terms = [&] {
    return weighted(from_logits ? log_softmax(rows.to(DType::float32), 1) : rows, options);
  };
  if (is_floating(target.dtype())) {
    const Tensor wanted = classes_last(target).to(DType::float32) * (1 - smoothing) +
                          smoothing / static_cast<double>(rows.size(1));
    return reduce_losses((-(terms() * wanted).sum(1)).reshape(shape), options.reduction);
  }

  const Tensor classes = target.to(DType::int64).reshape({rows.size(0)});
  const Tensor ignored = eq(classes, static_cast<double>(options.ignore_index));
  Tensor losses;
  if (from_logits && !options.weight.defined()) {
    losses = fused_losses(rows, classes, options);
  } else {
    const Tensor all = terms();
    losses = pick(name, all, classes, ignored) * (smoothing - 1);
    if (smoothing > 0) losses = losses - masked_fill(all.mean(1), ignored, 0) * smoothing;
  }
  if (options.reduction != Reduction::mean) {
    return reduce_losses(losses.reshape(shape), options.reduction);
  }
  const Tensor counted =
      options.weight.defined()
          ? pick(name, options.weight.to(DType::float32).expand(rows.shape()), classes, ignored)
          : logical_not(ignored).to(DType::float32);
  const Tensor count = counted.sum();
  return losses.sum() / count;
}

}  // namespace

Tensor cross_entropy(const Tensor& input, const Tensor& target, const ClassLossOptions& options) {
  return class_loss("cross_entropy", input, target, options, true);
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const ClassLossOptions& options) {
  return class_loss("nll_loss", input, target, options, false);
}

}  // namespace lockstep

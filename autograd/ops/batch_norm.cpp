#include "lockstep/autograd/ops/batch_norm.hpp"

#include "autograd/tape/arrays.hpp"
#include "autograd/tape/running_average.hpp"
#include "kernels/normalization/batch_norm.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/math.hpp"

namespace lockstep {
namespace {

enum BatchNormSlot { kBatchInput, kBatchWeight, kBatchMean, kBatchVariance };

// The [N, C, S] of the kernels.
Shape channel_shape(const Shape& shape) {
  return {shape[0], shape[1], Shape(shape.begin() + 2, shape.end()).numel()};
}

Tensor by_channel(const Tensor& x) { return x.contiguous().view(channel_shape(x.shape())); }

Tensor dense_floats(const Tensor& x) { return x.defined() ? x.to(DType::float32).contiguous() : x; }

void composite_rule(Backward& b, const BatchNormOpOptions& options) {
  const Shape across{0, 2};
  const Tensor x = by_channel(b.saved(kBatchInput)).to(DType::float32);
  const Tensor grad = by_channel(b.grad()).to(DType::float32);
  const Tensor centred = x - (options.training ? x.mean(across) : b.saved(kBatchMean)).unsqueeze(1);
  const Tensor variance = options.training ? square(centred).mean(across) : b.saved(kBatchVariance);
  const Tensor scale = rsqrt(variance + options.eps).unsqueeze(1);
  const Tensor normalised = centred * scale;
  const Tensor grad_weight = (grad * normalised).sum(across);
  const Tensor grad_bias = grad.sum(across);
  if (b.needs_grad(1)) b.set_grad(1, grad_weight);
  if (b.needs_grad(2)) b.set_grad(2, grad_bias);
  if (!b.needs_grad(0)) return;

  Tensor result = grad;
  if (options.training) {
    const auto count = static_cast<double>(x.size(0) * x.size(2));
    const Tensor along_normalised = normalised * grad_weight.unsqueeze(1);
    result = grad - (grad_bias.unsqueeze(1) + along_normalised) / count;
  }
  const Tensor weight = b.saved(kBatchWeight);
  result = result * (weight.defined() ? scale * weight.unsqueeze(1) : scale);
  b.set_grad(0, result.reshape(b.input_shape(0)));
}

void fused_rule(Backward& b, const BatchNormOpOptions& options) {
  const Tensor x = b.saved(kBatchInput);
  const Tensor grad_input = b.needs_grad(0) ? empty(x.shape(), x.dtype(), x.device()) : Tensor();
  const Tensor grad_weight = zeros({x.size(1)}, DType::float32, x.device());
  const Tensor grad_bias = zeros_like(grad_weight);
  if (x.numel() > 0) {
    kernels::launch(
        x.device(),
        kernels::BatchNormGrad{acquire(by_channel(b.grad())), acquire(by_channel(x)),
                               acquire(dense_floats(b.saved(kBatchWeight))),
                               acquire(b.saved(kBatchMean)), acquire(b.saved(kBatchVariance)),
                               acquire(grad_input.defined() ? by_channel(grad_input) : Tensor()),
                               acquire(grad_weight), acquire(grad_bias),
                               static_cast<float>(options.eps), options.training});
  }
  if (b.needs_grad(0)) b.set_grad(0, grad_input);
  if (b.needs_grad(1)) b.set_grad(1, grad_weight);
  if (b.needs_grad(2)) b.set_grad(2, grad_bias);
}

// In training this writes `mean` and `variance`.
Tensor normalise(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& mean,
                 const Tensor& variance, const BatchNormOpOptions& options) {
  Op op("batch_norm", {x, weight, bias});
  op.save(x);
  op.save(op.needs_grad(0) ? weight : Tensor());
  Tensor output = empty(x.shape(), x.dtype(), op.device());
  if (x.numel() > 0) {
    kernels::launch(op.device(),
                    kernels::BatchNorm{acquire(by_channel(x)), acquire(dense_floats(weight)),
                                       acquire(dense_floats(bias)), acquire(mean),
                                       acquire(variance), acquire(by_channel(output)),
                                       static_cast<float>(options.eps), options.training});
  }
  op.save(mean);
  op.save(variance);
  return op.finish(std::move(output), [options](Backward& b) {
    if (b.create_graph() && b.input_shape(0).numel() > 0) return composite_rule(b, options);
    fused_rule(b, options);
  });
}

void check_arguments(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                     const Tensor& weight, const Tensor& bias, const BatchNormOpOptions& options) {
  const Op op("batch_norm", {input, running_mean, running_var, weight, bias});
  const Shape& shape = array_of(input).shape;
  if (shape.size() < 2 || !is_floating(input.dtype())) {
    fail_op(op, "the input is {} {}; give floating-point values shaped [N, C, ...]", input.dtype(),
            shape);
  }
  for (const auto& [name, each] : {std::pair{"running_mean", &running_mean},
                                   {"running_var", &running_var},
                                   {"weight", &weight},
                                   {"bias", &bias}}) {
    if (each->defined() && (each->shape() != Shape{shape[1]} || !is_floating(each->dtype()))) {
      fail_op(op, "the {} is {} {}, but the input {} needs floating-point [{}]", name,
              each->dtype(), each->shape(), shape, shape[1]);
    }
  }
  if (!options.training && !(running_mean.defined() && running_var.defined())) {
    fail_op(op,
            "running_mean and running_var are needed outside training; give both, or set "
            "`training`");
  }
  if (options.training && shape[1] > 0 && input.numel() == shape[1]) {
    fail_op(op,
            "the input {} has one value a channel, which has no variance; use a larger "
            "micro-batch, or eval()",
            shape);
  }
  if (!(options.eps >= 0) || !(options.momentum >= 0 && options.momentum <= 1)) {
    fail_op(op,
            "eps is {} and momentum {}; eps must not be negative, and momentum must be from 0 "
            "to 1",
            options.eps, options.momentum);
  }
}

}  // namespace

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOpOptions& options) {
  check_arguments(input, running_mean, running_var, weight, bias, options);
  const Tensor x = weight.defined() ? input.to(weight.dtype()) : input;
  const Shape sizes = channel_shape(x.shape());
  // Copies, since the running statistics may move on before backward reads these.
  const auto statistic = [&](const Tensor& running) {
    const Tensor values = zeros({sizes[1]}, DType::float32, x.device());
    return options.training ? values : values.copy_(running.detach());
  };
  const Tensor mean = statistic(running_mean);
  const Tensor variance = statistic(running_var);

  // The kernels want long runs of one channel; where images are tiny, the batch provides them.
  constexpr int64_t kShortestRun = 16;
  Tensor output;
  if (sizes[0] > 1 && sizes[2] < kShortestRun) {
    const Tensor runs = x.transpose(0, 1).contiguous().unsqueeze(0);
    output = normalise(runs, weight, bias, mean, variance, options)
                 .squeeze(0)
                 .transpose(0, 1)
                 .contiguous();
  } else {
    output = normalise(x, weight, bias, mean, variance, options);
  }

  if (options.training && x.numel() > 0) {
    const auto count = static_cast<double>(sizes[0] * sizes[2]);
    if (running_mean.defined()) update_running_average(running_mean, mean, options.momentum);
    if (running_var.defined()) {
      update_running_average(running_var, variance * (count / (count - 1)), options.momentum);
    }
  }
  return output;
}

}  // namespace lockstep

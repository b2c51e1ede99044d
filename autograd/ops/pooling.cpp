#include "lockstep/autograd/ops/pooling.hpp"

#include "autograd/tape/arrays.hpp"
#include "kernels/convolution/pooling.hpp"
#include "lockstep/autograd/ops/indexing.hpp"

namespace lockstep {
namespace {

using kernels::PoolAxis;
using kernels::PoolWindow;

Tensor as_planes(const Tensor& images) {
  return images.contiguous().view({-1, images.size(-2), images.size(-1)});
}

void check_images(const Op& op, const Tensor& input) {
  const Shape& shape = array_of(input).shape;
  if ((shape.size() != 3 && shape.size() != 4) || shape[-2] < 1 || shape[-1] < 1) {
    fail_op(op, "the input has shape {}; give [N, C, H, W] or [C, H, W] with H and W positive",
            shape);
  }
  if (!is_floating(input.dtype())) {
    fail_op(op, "the input is {}; convert it to floating point with to()", input.dtype());
  }
}

int64_t count_windows(const Op& op, PoolAxis axis, int64_t inputs, bool ceil_mode) {
  if (axis.size < 1 || axis.stride < 1 || axis.padding < 0 || axis.padding > axis.size / 2) {
    fail_op(op,
            "the kernel size is {}, the stride {} and the padding {}; the first two must be "
            "positive, and the padding from 0 to half the kernel size",
            axis.size, axis.stride, axis.padding);
  }
  const int64_t room = inputs + 2 * axis.padding - axis.size + (ceil_mode ? axis.stride - 1 : 0);
  if (room < 0) {
    fail_op(op,
            "a window of {} does not fit in {} positions with a padding of {}; use a larger "
            "input or a smaller kernel",
            axis.size, inputs, axis.padding);
  }
  const int64_t last = room / axis.stride;
  return last * axis.stride < inputs + axis.padding ? last + 1 : last;
}

struct PoolPlan {
  PoolWindow window;
  Shape output_shape;
};

PoolPlan plan_windows(const Op& op, const Tensor& input, Size2d size,
                      const Pool2dOptions& options) {
  check_images(op, input);
  const Size2d stride = options.stride.value_or(size);
  const PoolWindow window{{size.height, stride.height, options.padding.height},
                          {size.width, stride.width, options.padding.width},
                          options.count_include_pad};
  Shape shape = input.shape();
  shape[-2] = count_windows(op, window.rows, shape[-2], options.ceil_mode);
  shape[-1] = count_windows(op, window.columns, shape[-1], options.ceil_mode);
  return {window, shape};
}

Tensor spread(const Tensor& grad, const Shape& input_shape, const PoolWindow& window);

Tensor average(Op& op, const Tensor& input, const PoolPlan& plan) {
  Tensor output = empty(plan.output_shape, input.dtype(), op.device());
  if (output.numel() > 0) {
    kernels::launch(op.device(), kernels::AvgPool{acquire(as_planes(input)),
                                                  acquire(as_planes(output)), plan.window});
  }
  return op.finish(std::move(output), [window = plan.window](Backward& b) {
    b.set_grad(0, spread(b.grad(), b.input_shape(0), window));
  });
}

// Averaging is linear, so it and this, its transpose, are each other's gradient.
Tensor spread(const Tensor& grad, const Shape& input_shape, const PoolWindow& window) {
  Op op("avg_pool2d_grad", {grad});
  Tensor result = empty(input_shape, grad.dtype(), op.device());
  if (result.numel() > 0) {
    kernels::launch(op.device(), kernels::AvgPoolGrad{acquire(as_planes(grad)),
                                                      acquire(as_planes(result)), window});
  }
  return op.finish(std::move(result), [window](Backward& b) {
    const Tensor images = b.grad();
    Op inner("avg_pool2d", {images});
    b.set_grad(0, average(inner, images, {window, b.input_shape(0)}));
  });
}

Tensor route(const Tensor& grad, const Tensor& positions, const Shape& input_shape,
             const PoolWindow& window) {
  Op op("max_pool2d_grad", {grad});
  op.save(positions);
  Tensor result = empty(input_shape, grad.dtype(), op.device());
  if (result.numel() > 0) {
    kernels::launch(op.device(),
                    kernels::MaxPoolGrad{acquire(as_planes(grad)), acquire(as_planes(positions)),
                                         acquire(as_planes(result)), window});
  }
  return op.finish(std::move(result), [](Backward& b) {
    const Tensor positions = b.saved(0).flatten(-2);
    b.set_grad(0, gather(b.grad().flatten(-2), -1, positions).reshape(b.input_shape(0)));
  });
}

/// The indices are int32.
Selection pool_largest(const Tensor& input, Size2d kernel_size, const Pool2dOptions& options) {
  Op op("max_pool2d", {input});
  const PoolPlan plan = plan_windows(op, input, kernel_size, options);
  if (input.size(-2) * input.size(-1) > INT32_MAX) {
    fail_op(op, "the images of {} have 2^31 pixels or more; pool them in tiles", input.shape());
  }
  Tensor output = empty(plan.output_shape, input.dtype(), op.device());
  const Tensor positions = empty(plan.output_shape, DType::int32, op.device());
  if (output.numel() > 0) {
    kernels::launch(op.device(),
                    kernels::MaxPool{acquire(as_planes(input)), acquire(as_planes(output)),
                                     acquire(as_planes(positions)), plan.window});
  }
  op.save(positions);
  output = op.finish(std::move(output), [window = plan.window](Backward& b) {
    b.set_grad(0, route(b.grad(), b.saved(0), b.input_shape(0), window));
  });
  return {output, positions};
}

}  // namespace

Tensor max_pool2d(const Tensor& input, Size2d kernel_size, const Pool2dOptions& options) {
  return pool_largest(input, kernel_size, options).values;
}

Selection max_pool2d_with_indices(const Tensor& input, Size2d kernel_size,
                                  const Pool2dOptions& options) {
  const auto [values, positions] = pool_largest(input, kernel_size, options);
  return {values, positions.to(DType::int64)};
}

Tensor avg_pool2d(const Tensor& input, Size2d kernel_size, const Pool2dOptions& options) {
  Op op("avg_pool2d", {input});
  return average(op, input, plan_windows(op, input, kernel_size, options));
}

Tensor adaptive_avg_pool2d(const Tensor& input, Size2d output_size) {
  Op op("adaptive_avg_pool2d", {input});
  check_images(op, input);
  if (output_size.height < 1 || output_size.width < 1) {
    fail_op(op, "the output size is [{}, {}], but must be positive", output_size.height,
            output_size.width);
  }
  Shape shape = input.shape();
  shape[-2] = output_size.height;
  shape[-1] = output_size.width;
  return average(op, input, {{}, shape});
}

}  // namespace lockstep

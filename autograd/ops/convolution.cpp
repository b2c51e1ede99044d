// A convolution and its two gradients are three faces of one trilinear form, so the derivatives
// of each are the other two.
#include "lockstep/autograd/ops/convolution.hpp"

#include "autograd/tape/arrays.hpp"
#include "kernels/convolution/convolution.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"

namespace lockstep {
namespace {

using kernels::ConvGeometry;

Tensor input_gradient(const Tensor& grad_output, const Tensor& weight, const Shape& input_shape,
                      const ConvGeometry& geometry);
Tensor weight_gradient(const Tensor& input, const Tensor& grad_output, const Shape& weight_shape,
                       const ConvGeometry& geometry);

// In a product, each factor is read only for the gradient of the other.
void save_factors(Op& op, const Tensor& first, const Tensor& second) {
  op.save(op.needs_grad(1) ? first : Tensor());
  op.save(op.needs_grad(0) ? second : Tensor());
}

Tensor dense(const Tensor& tensor, DType dtype) {
  return tensor.defined() ? tensor.to(dtype).contiguous() : tensor;
}

Tensor bias_gradient(const Tensor& grad, DType dtype) { return grad.to(dtype).sum({0, 2, 3}); }

Tensor convolve(const Tensor& input, const Tensor& weight, const Tensor& bias,
                const Shape& output_shape, const ConvGeometry& geometry) {
  Op op("conv2d", {input, weight, bias});
  save_factors(op, input, weight);
  const DType dtype = input.dtype();
  Tensor output = empty(output_shape, dtype, op.device());
  if (input.numel() > 0 && output.numel() > 0) {
    kernels::launch(op.device(),
                    kernels::Conv{acquire(input.contiguous()), acquire(dense(weight, dtype)),
                                  acquire(dense(bias, dtype)), acquire(output), geometry});
  } else if (bias.defined()) {
    output.copy_(bias.reshape({bias.numel(), 1, 1}).expand(output_shape));
  } else {
    output.zero_();
  }
  return op.finish(std::move(output), [geometry](Backward& b) {
    const Tensor grad = b.grad().contiguous();
    if (b.needs_grad(2)) b.set_grad(2, bias_gradient(grad, b.grad_dtype(2)));
    if (b.needs_grad(1)) {
      b.set_grad(1, weight_gradient(b.saved(0), grad, b.input_shape(1), geometry));
    }
    if (b.needs_grad(0)) {
      b.set_grad(0, input_gradient(grad, b.saved(1), b.input_shape(0), geometry));
    }
  });
}

Tensor input_gradient(const Tensor& grad_output, const Tensor& weight, const Shape& input_shape,
                      const ConvGeometry& geometry) {
  Op op("conv_transpose2d", {grad_output, weight});
  save_factors(op, grad_output, weight);
  const DType dtype = grad_output.dtype();
  Tensor result = empty(input_shape, dtype, op.device());
  if (grad_output.numel() > 0 && result.numel() > 0) {
    kernels::launch(op.device(), kernels::ConvInputGrad{acquire(grad_output.contiguous()),
                                                        acquire(dense(weight, dtype)),
                                                        acquire(result), geometry});
  } else {
    result.zero_();
  }
  return op.finish(std::move(result), [geometry](Backward& b) {
    const Tensor grad = b.grad().contiguous();
    if (b.needs_grad(1)) {
      b.set_grad(1, weight_gradient(grad, b.saved(0), b.input_shape(1), geometry));
    }
    if (b.needs_grad(0)) b.set_grad(0, convolve(grad, b.saved(1), {}, b.input_shape(0), geometry));
  });
}

Tensor weight_gradient(const Tensor& input, const Tensor& grad_output, const Shape& weight_shape,
                       const ConvGeometry& geometry) {
  Op op("conv2d_weight_grad", {input, grad_output});
  save_factors(op, input, grad_output);
  Tensor result = empty(weight_shape, DType::float32, op.device());
  if (input.numel() > 0 && grad_output.numel() > 0) {
    const int64_t chunks = kernels::conv_batch_chunks(input.size(0), result.numel());
    const Tensor partial_sums = empty({chunks - 1, result.numel()}, DType::float32, op.device());
    kernels::launch(op.device(),
                    kernels::ConvWeightGrad{acquire(input.contiguous()),
                                            acquire(dense(grad_output, input.dtype())),
                                            acquire(result), acquire(partial_sums), geometry});
  } else {
    result.zero_();
  }
  return op.finish(std::move(result), [geometry](Backward& b) {
    if (b.needs_grad(0)) {
      b.set_grad(0, input_gradient(b.saved(1), b.grad(), b.input_shape(0), geometry));
    }
    if (b.needs_grad(1)) {
      b.set_grad(1, convolve(b.saved(0), b.grad(), {}, b.input_shape(1), geometry));
    }
  });
}

Tensor add_bias(const Tensor& images, const Tensor& bias) {
  Op op("conv_transpose2d", {images, bias});
  return op.finish(images + bias.to(images.dtype()).reshape({bias.numel(), 1, 1}), [](Backward& b) {
    b.set_grad(0, b.grad());
    if (b.needs_grad(1)) b.set_grad(1, bias_gradient(b.grad(), b.grad_dtype(1)));
  });
}

std::array<int64_t, 2> at_least(const Op& op, const char* name, Size2d value, int64_t least) {
  if (value.height < least || value.width < least) {
    fail_op(op, "the {} is [{}, {}], but must be at least {}", name, value.height, value.width,
            least);
  }
  return {value.height, value.width};
}

// What conv2d and its transpose ask of their arguments alike.
ConvGeometry checked_geometry(const Op& op, const Tensor& input, const Tensor& weight,
                              const Conv2dOpOptions& options) {
  const Shape& image = array_of(input).shape;
  const Shape& filters = array_of(weight).shape;
  if (image.size() != 3 && image.size() != 4) {
    fail_op(op, "the input has shape {}; give [N, C, H, W] or [C, H, W]", image);
  }
  if (filters.size() != 4 || filters[2] < 1 || filters[3] < 1) {
    fail_op(op, "the weight has shape {}; give four axes, the last two not empty", filters);
  }
  if (!is_floating(input.dtype()) || !is_floating(weight.dtype())) {
    fail_op(op, "the input is {} and the weight {}; convert both to floating point with to()",
            input.dtype(), weight.dtype());
  }
  if (options.groups < 1 || filters[0] % options.groups != 0) {
    fail_op(op, "groups is {}, but must be a positive divisor of the first size of the weight {}",
            options.groups, filters);
  }
  return {at_least(op, "stride", options.stride, 1), at_least(op, "padding", options.padding, 0),
          at_least(op, "dilation", options.dilation, 1), options.groups, options.winograd};
}

void check_channels(const Op& op, const Tensor& input, const Tensor& weight, const Tensor& bias,
                    int64_t in_channels, int64_t out_channels) {
  if (input.size(-3) != in_channels) {
    fail_op(op, "the input {} has {} channels, but the weight {} and its groups need {}",
            input.shape(), input.size(-3), weight.shape(), in_channels);
  }
  if (bias.defined() && bias.shape() != Shape{out_channels}) {
    fail_op(op, "the bias has shape {}, but the weight {} needs [{}]", bias.shape(), weight.shape(),
            out_channels);
  }
}

int64_t window_extent(const Tensor& weight, const ConvGeometry& geometry, int axis) {
  return (weight.size(2 + axis) - 1) * geometry.dilation[axis] + 1;
}

struct Plan {
  ConvGeometry geometry;
  Shape output_shape;  // with a batch axis
};

Plan plan_conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                 const Conv2dOpOptions& options) {
  const Op op("conv2d", {input, weight, bias});
  const ConvGeometry geometry = checked_geometry(op, input, weight, options);
  check_channels(op, input, weight, bias, weight.size(1) * geometry.groups, weight.size(0));
  Shape shape{input.dim() == 4 ? input.size(0) : 1, weight.size(0)};
  for (int axis : {0, 1}) {
    const int64_t padded = input.size(axis - 2) + 2 * geometry.padding[axis];
    const int64_t extent = window_extent(weight, geometry, axis);
    if (extent > padded) {
      fail_op(op,
              "the kernel spans {} positions, but the input {} has only {} when padded; use a "
              "larger input or more padding",
              extent, input.shape(), padded);
    }
    shape.push_back((padded - extent) / geometry.stride[axis] + 1);
  }
  return {geometry, shape};
}

Plan plan_transposed(const Tensor& input, const Tensor& weight, const Tensor& bias,
                     const Conv2dOpOptions& options, Size2d output_padding) {
  const Op op("conv_transpose2d", {input, weight, bias});
  const ConvGeometry geometry = checked_geometry(op, input, weight, options);
  const auto extra = at_least(op, "output_padding", output_padding, 0);
  Shape shape{input.dim() == 4 ? input.size(0) : 1, weight.size(1) * geometry.groups};
  check_channels(op, input, weight, bias, weight.size(0), shape[1]);
  for (int axis : {0, 1}) {
    if (extra[axis] >= geometry.stride[axis]) {
      fail_op(op, "the output_padding is {}, but must be less than the stride, {}", extra[axis],
              geometry.stride[axis]);
    }
    shape.push_back((input.size(axis - 2) - 1) * geometry.stride[axis] + extra[axis] +
                    window_extent(weight, geometry, axis) - 2 * geometry.padding[axis]);
    if (shape[-1] < 1 || input.size(axis - 2) < 1) {
      fail_op(op,
              "nothing is left of the input {} with a padding of {}; use a larger input or less "
              "padding",
              input.shape(), geometry.padding[axis]);
    }
  }
  return {geometry, shape};
}

}  // namespace

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
              const Conv2dOpOptions& options) {
  const Plan plan = plan_conv2d(input, weight, bias, options);
  if (input.dim() == 3) return conv2d(input.unsqueeze(0), weight, bias, options).squeeze(0);
  return convolve(input.to(weight.dtype()), weight, bias, plan.output_shape, plan.geometry);
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const Conv2dOpOptions& options, Size2d output_padding) {
  const Plan plan = plan_transposed(input, weight, bias, options, output_padding);
  const Tensor batch = input.dim() == 3 ? input.unsqueeze(0) : input;
  Tensor output =
      input_gradient(batch.to(weight.dtype()), weight, plan.output_shape, plan.geometry);
  if (bias.defined()) output = add_bias(output, bias);
  return input.dim() == 3 ? output.squeeze(0) : output;
}

}  // namespace lockstep

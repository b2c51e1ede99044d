#include "lockstep/autograd/ops/rotary.hpp"

#include "autograd/ops/dense_view.hpp"
#include "kernels/attention/rotary.hpp"

namespace lockstep {
namespace {

void check_rotary(const Op& op, const Tensor& x, const Tensor& frequencies, const Tensor& positions,
                  const RotaryOpOptions& options) {
  if (x.dim() != 4 || (options.width == 0 && x.size(3) % 2 != 0) || !is_floating(x.dtype())) {
    fail_op(op, "x is {} {}; it must be floating-point [batch, heads, time, an even width]",
            x.dtype(), x.shape());
  }
  if (options.width < 0 || options.width > x.size(3) || options.width % 2 != 0) {
    fail_op(op, "width is {}; for x {} it must be even, and at most {}", options.width, x.shape(),
            x.size(3));
  }
  const int64_t pairs = (options.width > 0 ? options.width : x.size(3)) / 2;
  if (frequencies.shape() != Shape{pairs} || frequencies.dtype() != DType::float32) {
    fail_op(op, "inverse_frequencies is {} {}; for x {} it must be fp32 [{}]", frequencies.dtype(),
            frequencies.shape(), x.shape(), pairs);
  }
  if (op.needs_grad(1)) fail_op(op, "inverse_frequencies can have no gradient; detach() it");
  if (!positions.defined()) return;
  const Shape& shape = positions.shape();
  const int64_t time = x.size(2);
  if (!is_integer(positions.dtype()) ||
      (shape != Shape{time} && shape != Shape{1, time} && shape != Shape{x.size(0), time})) {
    fail_op(op, "positions is {} {}; for x {} it must be integers [{}] or [{}, {}]",
            positions.dtype(), shape, x.shape(), time, x.size(0), time);
  }
}

/// The gradient of a rotation is the rotation backwards.
Tensor rotate(const Tensor& x, const Tensor& frequencies, const Tensor& positions,
              const RotaryOpOptions& options, bool backwards) {
  Op op("rotary_embedding", {x, frequencies, positions});
  check_rotary(op, x, frequencies, positions, options);
  op.save(frequencies);
  op.save(positions);
  Tensor output = empty_heads(x.shape(), x.dtype(), op.device());
  const Tensor each_position =
      positions.defined() ? positions.to(DType::int64).expand({x.size(0), x.size(2)}) : Tensor();
  kernels::Rotate kernel{
      acquire(with_dense_rows(x)), acquire(output), dense_view(frequencies),
      acquire(each_position),      backwards,       static_cast<float>(options.factor)};
  const int64_t width = 2 * frequencies.numel();
  kernel.input.shape[3] = kernel.output.shape[3] = width;
  kernels::launch(op.device(), kernel);
  if (width < x.size(3)) output.slice(3, width).copy_(x.slice(3, width));
  return op.finish(std::move(output), [options, backwards](Backward& b) {
    b.set_grad(0, rotate(b.grad(), b.saved(0), b.saved(1), options, !backwards));
  });
}

}  // namespace

Tensor rotary_embedding(const Tensor& x, const Tensor& inverse_frequencies, const Tensor& positions,
                        const RotaryOpOptions& options) {
  return rotate(x, inverse_frequencies, positions, options, false);
}

}  // namespace lockstep

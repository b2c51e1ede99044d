#include "lockstep/autograd/ops/dropout.hpp"

#include "autograd/tape/recompute_hooks.hpp"
#include "kernels/factories/generate.hpp"
#include "runtime/context.hpp"

namespace lockstep {
namespace {

/// Linear and symmetric, so it is its own gradient.
Tensor drop(const Tensor& x, double p, RandomDraw draw) {
  Op op("dropout", {x});
  if (!is_floating(x.dtype())) fail_op(op, "the input is {}; convert it to fp32 first", x.dtype());
  note_number(op, p);
  Tensor out = empty(x.shape(), x.dtype(), op.device());
  const auto scale = static_cast<float>(p == 1 ? 0 : 1 / (1 - p));
  kernels::launch(op.device(), kernels::DropElements{static_cast<float>(p), scale, draw, acquire(x),
                                                     acquire(out)});
  return op.finish(std::move(out),
                   [p, draw](Backward& b) { b.set_grad(0, drop(b.grad(), p, draw)); });
}

}  // namespace

Tensor dropout(const Tensor& x, double p, bool training) {
  if (!(p >= 0 && p <= 1)) {
    fail_op(Op("dropout", {}), "the probability is {}, but must lie between 0 and 1", p);
  }
  if (!training || p == 0) return x;
  return drop(x, p, Context::current().random.next_draw(x.shape()));
}

}  // namespace lockstep

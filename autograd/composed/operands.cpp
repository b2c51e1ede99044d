#include "autograd/composed/operands.hpp"

#include "autograd/ops/elementwise.hpp"
#include "runtime/context.hpp"

namespace lockstep {
namespace {

int kind_of(DType dtype) { return is_floating(dtype) ? 2 : dtype == DType::boolean ? 0 : 1; }

DType promoted_type(const Op& op, const Operand& a, const Operand& b) {
  if (a.is_number() && b.is_number()) fail_op(op, "both operands are numbers; give a tensor");
  if (!a.is_number() && !b.is_number()) return promote(a.tensor().dtype(), b.tensor().dtype());
  const DType number = (a.is_number() ? a : b).number_type();
  const DType tensor = (a.is_number() ? b : a).tensor().dtype();
  return kind_of(number) > kind_of(tensor) ? number : tensor;
}

Shape shape_of(const Operand& x) { return x.is_number() ? Shape{} : x.tensor().shape(); }

Tensor dense_operand(const Operand& x, const Tensor& out) {
  if (x.is_number()) {
    const int64_t whole = x.whole();
    return is_floating(out.dtype()) ? full({}, x.real(), out.dtype(), out.device())
                                    : from_memory(&whole, {}, DType::int64, out.device());
  }
  const Tensor values = x.tensor().to(out.dtype());
  return values.numel() == 1 ? values : values.expand(out.shape()).contiguous();
}

}  // namespace

Tensor indices_on(Device device, const std::vector<int64_t>& values) {
  return from_memory(values.data(), {std::ssize(values)}, DType::int64, device);
}

void require_floats(const char* op, const Tensor& x, int fewest_axes, int most_axes,
                    const char* form) {
  const Op named(op, {});
  if (x.dim() >= fewest_axes && x.dim() <= most_axes && is_floating(x.dtype())) return;
  fail_op(named, "got {} {}; give floating-point values shaped {}", x.dtype(), x.shape(), form);
}

Tensor evaluate_binary(const Op& op, BinaryFunction function, const Operand& a, const Operand& b) {
  DType dtype = promoted_type(op, a, b);
  if (function >= BinaryFunction::atan2) {
    if (!is_floating(dtype)) dtype = DType::float32;
  } else if (function >= BinaryFunction::bitwise_and && is_floating(dtype)) {
    fail_op(op, "an operand is {}; give integers or bools", dtype);
  }
  const Tensor out = empty(broadcast_shapes(op, shape_of(a), shape_of(b)),
                           is_floating(dtype) ? DType::float32 : DType::int64, op.device());
  if (out.numel() > 0) {
    kernels::launch(op.device(), kernels::Binary{function, acquire(dense_operand(a, out)),
                                                 acquire(dense_operand(b, out)), acquire(out),
                                                 Context::current().label.op});
  }
  return out.to(dtype);
}

Tensor with_derivative(const char* name, const Tensor& x, Tensor (*value)(const Tensor&),
                       Tensor (*derivative)(const Tensor&)) {
  Op op(name, {x});
  op.save(x);
  return op.finish(narrowed_like(x, value(in_fp32(x))), [derivative](Backward& b) {
    b.set_grad(0, b.grad() * derivative(in_fp32(b.saved(0))));
  });
}

}  // namespace lockstep

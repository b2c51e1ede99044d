#include "autograd/ops/elementwise.hpp"
#include "autograd/tape/master_copy.hpp"
#include "kernels/copy/copy.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "runtime/function_ref.hpp"

namespace lockstep {
namespace {

/// Whether writing one element of `target` might change another element of `other`.
bool may_overlap(const Tensor& target, const Tensor& other) {
  if (!other.defined()) return false;
  const Array& a = array_of(target);
  const Array& b = array_of(other);
  return a.storage == b.storage &&
         (a.offset != b.offset || a.shape != b.shape || a.strides != b.strides);
}

/// update() in fp32, so that a change too small for 16 bits is kept, and so is what they leave out.
void update_master(const char* name, const Tensor& target, const Tensor& other, Formula formula,
                   const Operands& operands) {
  edit_master_of(target, [&](const Tensor& master) {
    const Op op(name, {target, other});
    if (formula == Formula::select) require_mask(op, other);
    require_result_fits(op, target, formula, operands);
    const Operand exact(master);
    Operands in_fp32 = operands;
    for (int i = 0; i < operands.count; ++i) {
      if (operands.each[i]->tensor().is_same(target)) in_fp32.each[i] = &exact;
    }
    evaluate_into(op, master, formula, in_fp32);
  });
}

/// target = formula(operands), of which `other` is the one other tensor, if any. Where a kernel may
/// not write directly, `compute` gives the result by ordinary ops.
const Tensor& update(const char* name, const Tensor& target, const Tensor& other, Formula formula,
                     const Operands& operands, FunctionRef<Tensor()> compute) {
  const bool recorded = write_is_recorded(target, other);
  if (!recorded && master_copy_of(target) != nullptr) {
    update_master(name, target, other, formula, operands);
    return target;
  }
  const bool direct = !recorded && !may_overlap(target, other);
  {
    const Op op(name, {target, other});
    if (formula == Formula::select) require_mask(op, other);
    require_result_fits(op, target, formula, operands);
    if (direct) {
      const View held = acquire(target);  // a sharded tensor must stay here until it is marked
      evaluate_into(op, target, formula, operands);
      mark_written(target);
      return target;
    }
  }
  return target.copy_(compute());
}

/// Gives an op that saves its inputs both in a form that the write to `target` leaves alone.
Tensor before_write(Tensor (*function)(const Operand&, const Operand&), const Tensor& target,
                    const Operand& other) {
  if (other.is_number()) return function(target, other);
  const Tensor& tensor = other.tensor();
  const bool shares_memory = array_of(tensor).storage == array_of(target).storage;
  const Tensor operand = shares_memory ? tensor.clone() : tensor;
  return function(target.clone(), operand);
}

}  // namespace

const Tensor& operator+=(const Tensor& a, const Operand& b) {
  return update("add_", a, b.tensor(), Formula::add, {a, b}, [&] { return a + b; });
}

const Tensor& operator-=(const Tensor& a, const Operand& b) {
  return update("sub_", a, b.tensor(), Formula::subtract, {a, b}, [&] { return a - b; });
}

const Tensor& operator*=(const Tensor& a, const Operand& b) {
  return update("mul_", a, b.tensor(), Formula::multiply, {a, b},
                [&] { return before_write(mul, a, b); });
}

const Tensor& operator/=(const Tensor& a, const Operand& b) {
  return update("div_", a, b.tensor(), Formula::divide, {a, b},
                [&] { return before_write(div, a, b); });
}

const Tensor& Tensor::add_(const Tensor& other, double alpha) const {
  if (alpha == 1) return *this += other;
  const Operand scale = number_for(*this, alpha);
  return update("add_", *this, other, Formula::add_scaled, {*this, other, scale}, [&] {
    Op op("add_", {*this, other});
    return op.finish(evaluate(op, Formula::add_scaled, {*this, other, scale}),
                     [alpha](Backward& b) {
                       if (b.needs_grad(0)) b.set_grad(0, b.grad());
                       if (b.needs_grad(1)) b.set_grad(1, b.grad() * alpha);
                     });
  });
}

const Tensor& Tensor::add_(double other) const { return *this += number_for(*this, other); }
const Tensor& Tensor::mul_(const Tensor& other) const { return *this *= other; }
const Tensor& Tensor::mul_(double other) const { return *this *= number_for(*this, other); }
const Tensor& Tensor::div_(const Tensor& other) const { return *this /= other; }
const Tensor& Tensor::div_(double other) const { return *this /= other; }

const Tensor& Tensor::clamp_(double low, double high) const {
  return update("clamp_", *this, {}, Formula::clamp,
                {*this, bound_for(*this, low), bound_for(*this, high)},
                [&] { return clamp(clone(), low, high); });
}

const Tensor& Tensor::relu_() const {
  return update("relu_", *this, {}, Formula::maximum, {*this, 0}, [&] { return relu(*this); });
}

const Tensor& Tensor::masked_fill_(const Tensor& mask, double value) const {
  return update("masked_fill_", *this, mask, Formula::select,
                {mask, number_for(*this, value), *this},
                [&] { return masked_fill(*this, mask, value); });
}

const Tensor& Tensor::fill_(double value) const {
  if (write_is_recorded(*this)) return copy_(full({}, value, dtype(), device()).expand(shape()));
  if (master_copy_of(*this) != nullptr) {
    edit_master_of(*this, [&](const Tensor& master) { master.fill_(value); });
    return *this;
  }
  const kernels::Fill fill{acquire(*this), value};
  kernels::launch(device(), fill);
  mark_written(*this);
  return *this;
}

}  // namespace lockstep

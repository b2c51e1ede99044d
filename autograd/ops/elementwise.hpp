// What the elementwise ops share: broadcasting, promotion and the launch.
#pragma once

#include "autograd/tape/arrays.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "lockstep/autograd/ops/operand.hpp"

namespace lockstep {

using kernels::Formula;

/// The shape that both broadcast to; otherwise `op` fails.
Shape broadcast_shapes(const Op& op, const Shape& a, const Shape& b);

/// The strides with which a view reads as `shape`, which it must broadcast to.
Shape broadcast_strides(const Shape& from_shape, const Shape& from_strides, const Shape& shape);

/// The operands of a formula, borrowed for one call.
struct Operands {
  Operands(const Operand& a) : each{&a}, count(1) {}
  Operands(const Operand& a, const Operand& b) : each{&a, &b}, count(2) {}
  Operands(const Operand& a, const Operand& b, const Operand& c) : each{&a, &b, &c}, count(3) {}

  const Operand* const* begin() const { return each; }
  const Operand* const* end() const { return each + count; }

  const Operand* each[3];
  int count;
};

/// A new tensor, without a history, of the broadcast shape and the promoted type.
Tensor evaluate(const Op& op, Formula formula, const Operands& operands);

/// The same as an op of its own, for results that have no gradient.
Tensor evaluate(const char* name, Formula formula, const Operands& operands);

/// Throws unless the result has `out`'s shape and a type of no higher kind.
void require_result_fits(const Op& op, const Tensor& out, Formula formula,
                         const Operands& operands);

/// Writes to `out`, which the result fits.
void evaluate_into(const Op& op, const Tensor& out, Formula formula, const Operands& operands);

/// A double from a signature that takes no integers, as an integer where `x` holds integers and
/// that loses nothing.
Operand number_for(const Tensor& x, double value);

/// The same for a limit, where infinity stands for none.
Operand bound_for(const Tensor& x, double value);

/// The tensor that an op saved for an operand, or else the number that it was.
inline Operand saved_or(const Backward& b, int slot, double number) {
  Tensor saved = b.saved(slot);
  return saved.defined() ? Operand(std::move(saved)) : Operand(number);
}

/// Throws unless `mask` is a bool tensor.
void require_mask(const Op& op, const Tensor& mask);

}  // namespace lockstep

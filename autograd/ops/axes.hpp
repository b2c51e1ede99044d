// Sets of axes, as reductions take them.
#pragma once

#include "autograd/tape/arrays.hpp"

namespace lockstep {

/// 0, 1, ... for each axis of `x`.
Shape all_axes(const Tensor& x);

class AxisSet {
 public:
  /// `op` fails if an axis is repeated or is not one of `dims`. A scalar accepts 0 and -1.
  AxisSet(const Op& op, const Shape& axes, int dims);

  bool contains(int axis) const { return (bits_ >> axis & 1) != 0; }
  /// `shape` with these axes at size 1, or without them.
  Shape reduce(const Shape& shape, bool keepdim) const;
  /// How many elements of `shape` go into each result.
  int64_t count(const Shape& shape) const;
  /// A result, with or without these axes, as a view that broadcasts against `shape`.
  Tensor restore(const Tensor& result, const Shape& shape) const;

 private:
  uint32_t bits_ = 0;
};

/// wrap_axis() for ops that a scalar cannot serve.
int existing_axis(const Op& op, int64_t axis, int dims);

/// The same for an op that is made of other ops.
inline int existing_axis(const char* op_name, int64_t axis, int dims) {
  return existing_axis(Op(op_name, {}), axis, dims);
}

}  // namespace lockstep

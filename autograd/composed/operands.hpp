// What the ops that are made of other ops share.
#pragma once

#include "autograd/tape/arrays.hpp"
#include "kernels/binary/binary.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"

namespace lockstep {

using kernels::BinaryFunction;

/// An Error in the name of `op`: `if (bad) refuse("einsum", "...", values);`
template <class... Args>
[[noreturn, gnu::cold]] void refuse(const char* op, fmt::format_string<const Args&...> format,
                                    const Args&... args) {
  fail_op(Op(op, {}), format, args...);
}

inline Tensor in_fp32(const Tensor& x) { return x.to(DType::float32); }

/// In fp32 or int64, so that a chain of ops rounds only once.
inline Tensor in_wide_type(const Tensor& x) {
  return x.to(is_floating(x.dtype()) ? DType::float32 : DType::int64);
}

/// A wide result in the type of `input`, if that is floating-point.
inline Tensor narrowed_like(const Tensor& input, const Tensor& result) {
  return is_floating(input.dtype()) ? result.to(input.dtype()) : result;
}

/// A list of values as a view that runs along `axis` of a tensor of `dims` axes.
inline Tensor along_axis(const Tensor& list, int axis, int dims) {
  Shape shape{list.numel()};
  while (shape.size() < dims - axis) shape.push_back(1);
  return list.reshape(shape);
}

Tensor indices_on(Device device, const std::vector<int64_t>& values);

/// `op` fails unless `x` is floating-point, with one of these counts of axes. `form` names them.
void require_floats(const char* op, const Tensor& x, int fewest_axes, int most_axes,
                    const char* form);

/// Broadcasts and promotes as the elementwise ops do. The result has no history.
Tensor evaluate_binary(const Op& op, BinaryFunction function, const Operand& a, const Operand& b);

/// An elementwise op that is given by its value and its derivative, both of fp32 tensors.
Tensor with_derivative(const char* name, const Tensor& x, Tensor (*value)(const Tensor&),
                       Tensor (*derivative)(const Tensor&));

}  // namespace lockstep

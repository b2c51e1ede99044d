// Comparisons and choices, element by element. Shapes broadcast.
#pragma once

#include "lockstep/autograd/ops/operand.hpp"

namespace lockstep {

// These give bool tensors.
Tensor eq(const Operand& a, const Operand& b);
Tensor ne(const Operand& a, const Operand& b);
Tensor lt(const Operand& a, const Operand& b);
Tensor le(const Operand& a, const Operand& b);
Tensor gt(const Operand& a, const Operand& b);
Tensor ge(const Operand& a, const Operand& b);
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_xor(const Tensor& a, const Tensor& b);
Tensor logical_not(const Tensor& x);
Tensor isnan(const Tensor& x);
Tensor isfinite(const Tensor& x);

inline Tensor operator==(const Operand& a, const Operand& b) { return eq(a, b); }
inline Tensor operator!=(const Operand& a, const Operand& b) { return ne(a, b); }
inline Tensor operator<(const Operand& a, const Operand& b) { return lt(a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return le(a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return gt(a, b); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return ge(a, b); }

/// `a` where the bool `condition` holds, and `b` elsewhere.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);
/// `x`, in its own shape and type, with `value` where the bool `mask` holds.
Tensor masked_fill(const Tensor& x, const Tensor& mask, double value);

/// NaN wins. A tie splits the gradient evenly.
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
/// The gradient passes where low <= x <= high. A bound may be infinite.
Tensor clamp(const Tensor& x, double low, double high);

/// Whether the shapes and all values are the same.
bool equal(const Tensor& a, const Tensor& b);
/// Whether a == b or |a - b| <= atol + rtol |b| everywhere, which a NaN never is.
bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8);

}  // namespace lockstep

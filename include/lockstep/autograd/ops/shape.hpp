// Joining, cutting and rearranging. Views are methods of Tensor.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// The parts must agree in every other size. Their types are promoted.
Tensor cat(const std::vector<Tensor>& parts, int axis = 0);
/// Joins parts of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& parts, int axis = 0);

// These give views.
/// Parts of `size`; the last may be shorter.
std::vector<Tensor> split(const Tensor& x, int64_t size, int axis = 0);
/// Parts of the given sizes, which must cover the axis.
std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int axis = 0);
/// At most `count` parts of one size; the last may be shorter.
std::vector<Tensor> chunk(const Tensor& x, int64_t count, int axis = 0);
std::vector<Tensor> unbind(const Tensor& x, int axis = 0);

/// Tiles `x`. Counts beyond its axes add axes in front.
Tensor repeat(const Tensor& x, const Shape& counts);
Tensor flip(const Tensor& x, const Shape& axes);
/// `widths` holds pairs (before, after), from the last axis backwards. A negative width cuts.
Tensor pad(const Tensor& x, const std::vector<int64_t>& widths, double value = 0);

/// The last two axes with zeros above, or below, the given diagonal.
Tensor tril(const Tensor& x, int64_t diagonal = 0);
Tensor triu(const Tensor& x, int64_t diagonal = 0);

}  // namespace lockstep

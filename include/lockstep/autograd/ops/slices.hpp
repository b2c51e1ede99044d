// Diagonals, rotations, and copies with a part replaced.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// A view of the elements [i, i + offset] of two axes, which give way to a new last one.
Tensor diagonal(const Tensor& x, int64_t offset = 0, int first_axis = 0, int second_axis = 1);

/// Moves each slice `shift` places on; those that fall off the end come in at the start.
Tensor roll(const Tensor& x, int64_t shift, int axis);

/// A copy of `input` with `source`, which has the part's shape, in place of a select() or a
/// slice().
Tensor select_scatter(const Tensor& input, const Tensor& source, int axis, int64_t index);
Tensor slice_scatter(const Tensor& input, const Tensor& source, int axis, int64_t start,
                     int64_t end = INT64_MAX, int64_t step = 1);

}  // namespace lockstep

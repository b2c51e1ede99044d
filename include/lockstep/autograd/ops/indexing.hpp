// Indices are integers from 0 to the size of the axis, exclusive; any other is an error. Repeated
// indices take effect in order, so results are the same in every run.
#pragma once

#include "lockstep/autograd/ops/selection.hpp"
#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// For axis 1: result[i][j] = input[i][index[i][j]].
Tensor gather(const Tensor& input, int axis, const Tensor& index);

/// A copy of `input` in which, for axis 1, [i][index[i][j]] is set to source[i][j], or has it
/// added.
Tensor scatter(const Tensor& input, int axis, const Tensor& index, const Tensor& source);
Tensor scatter(const Tensor& input, int axis, const Tensor& index, double value);
Tensor scatter_add(const Tensor& input, int axis, const Tensor& index, const Tensor& source);

/// The slices of `input` along `axis` that the one-axis `index` names.
Tensor index_select(const Tensor& input, int axis, const Tensor& index);
/// A copy of `input` with slice j of `source` added to slice index[j].
Tensor index_add(const Tensor& input, int axis, const Tensor& index, const Tensor& source);

/// int64 [count, axes]: the coordinates of the elements that are not zero, in row-major order. The
/// count depends on the values, so it waits for a GPU and cannot be planned.
Tensor nonzero(const Tensor& input);

/// int64, with a new last axis of size `classes`.
Tensor one_hot(const Tensor& index, int64_t classes);

/// Equal values keep their order, and NaN is larger than any number.
Selection sort(const Tensor& input, int axis = -1, bool descending = false);
Tensor argsort(const Tensor& input, int axis = -1, bool descending = false);
Selection topk(const Tensor& input, int64_t k, int axis = -1, bool largest = true);

}  // namespace lockstep

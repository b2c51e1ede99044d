// The ops of a mixture of experts.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// The rows of x [rows, in] form consecutive groups of these `sizes`, which may be 0. Group g is
/// multiplied by the transpose of weights[g] [out, in]. Every weight gets a gradient, so memory
/// does not depend on the sizes.
Tensor grouped_linear(const Tensor& x, const std::vector<Tensor>& weights,
                      const std::vector<int64_t>& sizes);

/// fp32 [count, width] whose row i is the sum, in order, of the rows of `values` with the id i.
Tensor sum_rows_by_id(const Tensor& ids, const Tensor& values, int64_t count);

}  // namespace lockstep

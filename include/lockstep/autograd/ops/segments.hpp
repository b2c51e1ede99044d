// Reducing the elements that share an index, and finding the interval that a value falls in.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

enum class ScatterReduction : uint8_t { sum, prod, mean, amax, amin };

/// As scatter(), but what meets in one place is reduced; the input's own element too, with
/// `include_self`. Ties for an extreme share the gradient evenly.
Tensor scatter_reduce(const Tensor& input, int axis, const Tensor& index, const Tensor& source,
                      ScatterReduction reduction, bool include_self = true);

struct EmbeddingBagOptions {
  /// For `ids` of one axis: where each bag starts, rising from 0. An empty bag gives zeros.
  Tensor offsets;
  ScatterReduction mode = ScatterReduction::mean;
  /// A factor for each id.
  Tensor per_sample_weights;
};

/// Reduces the rows of `weight` that each bag of ids names, to [bags, width]. `ids` is
/// [bags, size] unless there are offsets.
Tensor embedding_bag(const Tensor& ids, const Tensor& weight,
                     const EmbeddingBagOptions& options = {});

/// For each value, how many elements of its row of `sorted` are smaller, or with `right` not
/// larger. `sorted` is one row, or has the leading axes of `values`.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right = false);

}  // namespace lockstep

// Distances between vectors, in the norm of order p.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// [..., m, width] and [..., n, width] give [..., m, n]. It holds all m × n differences.
Tensor cdist(const Tensor& a, const Tensor& b, double p = 2);
/// Between each row of [n, width] and each later one: [n (n - 1) / 2].
Tensor pdist(const Tensor& x, double p = 2);
/// The shapes broadcast. A norm below `eps` counts as `eps`.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, int axis = 1, double eps = 1e-8);

}  // namespace lockstep

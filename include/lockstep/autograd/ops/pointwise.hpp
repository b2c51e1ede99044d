// Functions of each element that are made of those in math.hpp and compare.hpp.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// Both are exact where the result is whole.
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
/// Rounds towards zero.
Tensor trunc(const Tensor& x);
Tensor isinf(const Tensor& x);

/// The bounds broadcast, and either may be undefined.
Tensor clamp(const Tensor& x, const Tensor& low, const Tensor& high);
/// As clamp(), but with no gradient at the bounds.
Tensor hardtanh(const Tensor& x, double low = -1, double high = 1);

}  // namespace lockstep

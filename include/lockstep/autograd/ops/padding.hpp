#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// What lies before `a b c`: `0 0`, `c b`, `a a` or `b c`.
enum class PaddingMode : uint8_t { zeros, reflect, replicate, circular };

/// `widths` holds pairs (before, after), from the last axis backwards. A negative width cuts.
Tensor pad(const Tensor& x, const std::vector<int64_t>& widths, PaddingMode mode);

}  // namespace lockstep

#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// The rows of `weight` [count, width] that the integers `ids` [...] name: [..., width].
Tensor embedding(const Tensor& ids, const Tensor& weight);

}  // namespace lockstep

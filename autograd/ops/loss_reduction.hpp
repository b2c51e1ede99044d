#pragma once

#include "lockstep/autograd/ops/losses.hpp"

namespace lockstep {

/// Applies `reduction` to the losses of single elements.
Tensor reduce_losses(const Tensor& losses, Reduction reduction);

}  // namespace lockstep

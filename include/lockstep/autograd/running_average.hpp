#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// buffer = (1 - momentum) * buffer + momentum * value, once however often the code is recomputed.
/// Inside an engine's loop it takes effect when the loop ends, in micro-batch order on every rank.
/// `buffer` is a module's floating-point buffer, and `value` has its shape.
void update_running_average(const Tensor& buffer, const Tensor& value, double momentum);

}  // namespace lockstep

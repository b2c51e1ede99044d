#pragma once

#include "lockstep/autograd/running_average.hpp"

namespace lockstep {

/// What update_running_average() does, at once.
void apply_running_average(const Tensor& buffer, const Tensor& value, double momentum);

}  // namespace lockstep

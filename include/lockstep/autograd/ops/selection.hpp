#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// Elements picked along an axis, and where along it they were, as int64.
struct Selection {
  Tensor values;
  Tensor indices;
};

}  // namespace lockstep

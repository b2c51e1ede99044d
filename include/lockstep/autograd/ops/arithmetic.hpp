#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

Tensor add(const Tensor& a, const Tensor& b);
Tensor mul(const Tensor& a, double b);

}  // namespace lockstep

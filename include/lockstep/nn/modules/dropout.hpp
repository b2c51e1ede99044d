#pragma once

#include "lockstep/autograd/ops/dropout.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {

/// Does nothing after eval().
struct Dropout : Module<Dropout> {
  explicit Dropout(double p = 0.5) : p(p) {}
  Tensor forward(const Tensor& x) { return dropout(x, p, is_training()); }

  double p;
};

}  // namespace lockstep

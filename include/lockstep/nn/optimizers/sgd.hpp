#pragma once

#include "lockstep/nn/optimizer.hpp"

namespace lockstep {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;  // this times the weights is added to the gradient
  bool nesterov = false;
};

std::shared_ptr<const UpdateRule> make_update_rule(const SGDOptions& options);

using SGD = OptimizerWith<SGDOptions>;

}  // namespace lockstep

#pragma once

#include "lockstep/nn/optimizer.hpp"

namespace lockstep {

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;  // the decay rate of the mean square
  double eps = 1e-8;
  double weight_decay = 0;  // this times the weights is added to the gradient
  double momentum = 0;
  bool centered = false;  // divide by the gradient's deviation, not by its root mean square
};

std::shared_ptr<const UpdateRule> make_update_rule(const RMSpropOptions& options);

using RMSprop = OptimizerWith<RMSpropOptions>;

}  // namespace lockstep

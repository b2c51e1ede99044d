#pragma once

#include "lockstep/nn/optimizer.hpp"

namespace lockstep {

/// With a capital G, since programs that follow the guide to new rules have an AdagradOptions.
struct AdaGradOptions {
  double lr = 1e-2;
  double lr_decay = 0;      // update n has the rate lr / (1 + (n - 1) lr_decay)
  double weight_decay = 0;  // this times the weights is added to the gradient
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};

std::shared_ptr<const UpdateRule> make_update_rule(const AdaGradOptions& options);

using Adagrad = OptimizerWith<AdaGradOptions>;

}  // namespace lockstep

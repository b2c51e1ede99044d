#pragma once

#include "lockstep/nn/optimizer.hpp"

namespace lockstep {

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;  // this times the weights is added to the gradient
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;  // each update shrinks the weights by lr times this
};

std::shared_ptr<const UpdateRule> make_update_rule(const AdamOptions& options);
std::shared_ptr<const UpdateRule> make_update_rule(const AdamWOptions& options);

using Adam = OptimizerWith<AdamOptions>;
using AdamW = OptimizerWith<AdamWOptions>;

}  // namespace lockstep

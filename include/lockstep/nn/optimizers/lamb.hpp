#pragma once

#include "lockstep/nn/optimizer.hpp"

namespace lockstep {

/// Adam's direction, scaled for each parameter by the norm of its weights over the norm of that
/// direction. The formula, the names and the defaults are those of DeepSpeed's FusedLamb.
struct LambOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;  // this times the weights is added to the direction
  bool bias_correction = true;
  /// The limits of that ratio. It is 1 where either norm is 0.
  double min_coeff = 0.01;
  double max_coeff = 10;
};

std::shared_ptr<const UpdateRule> make_update_rule(const LambOptions& options);

using Lamb = OptimizerWith<LambOptions>;

}  // namespace lockstep

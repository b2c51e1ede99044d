#pragma once

#include "lockstep/nn/optimizer.hpp"

namespace lockstep {

/// Each weight moves by the rate, against the sign of a blend of gradient and momentum.
struct LionOptions {
  double lr = 1e-4;
  std::array<double, 2> betas = {0.9, 0.99};  // the momentum's share in the blend, and its decay
  double weight_decay = 0;                    // each update shrinks the weights by lr times this
};

std::shared_ptr<const UpdateRule> make_update_rule(const LionOptions& options);

/// In capitals, since programs that follow the example of a custom rule have a `Lion` of their own.
using LION = OptimizerWith<LionOptions>;

}  // namespace lockstep

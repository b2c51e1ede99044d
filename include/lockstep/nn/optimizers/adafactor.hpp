#pragma once

#include "lockstep/nn/optimizer.hpp"

namespace lockstep {

/// torch.optim.Adafactor. For a matrix it keeps one mean square a row and one a column.
struct AdafactorOptions {
  /// Relative to the weights' root mean square. Update n uses at most 1 / √n.
  double lr = 1e-2;
  /// Update n has the share n to this power in the mean squares.
  double beta2_decay = -0.8;
  /// The least root mean square that is assumed of the gradient, and of the weights.
  std::array<double, 2> eps = {0x1p-23, 1e-3};
  double d = 1;             // the largest root mean square of the direction
  double weight_decay = 0;  // each update shrinks the weights by lr times this
};

std::shared_ptr<const UpdateRule> make_update_rule(const AdafactorOptions& options);

using Adafactor = OptimizerWith<AdafactorOptions>;

}  // namespace lockstep

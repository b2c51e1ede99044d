// How evenly the routers of a model use their experts.
#pragma once

#include "models/layers/mixture.hpp"

namespace lockstep::layers {

/// Both are fp32 scalars.
struct Balance {
  /// experts × Σ (choices of an expert per token × its mean probability), over all layers pooled.
  Tensor loss;
  /// The tokens of a layer's busiest expert over those of its average one; the mean over layers.
  Tensor load;
};

/// What follows a row's last target in `targets` [batch, time] is padding, and does not count.
Balance balance_of(const std::vector<Routing>& layers, const Tensor& targets);

}  // namespace lockstep::layers

// Transfers in which all ranks take part. All call them together, straight after a collective.
#pragma once

#include "zero/sharding/sharded_model.hpp"

namespace lockstep::zero {

/// The whole gradient, but for its normaliser.
Array all_gather_gradient(const Parameter& parameter);

/// After each rank has changed the elements that it updates: completes the working copies, and
/// tells older graphs.
void publish_weights(const ShardedModel& model, const std::vector<Parameter*>& changed);

}  // namespace lockstep::zero

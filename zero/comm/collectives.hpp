// Transfers in which all ranks take part. All call them together, straight after a collective.
#pragma once

#include <functional>
#include <span>
#include "zero/sharding/sharded_model.hpp"

namespace lockstep::zero {

/// Calls work() for each run of parameters that belong to one unit.
void for_each_unit(const std::vector<Parameter*>& parameters,
                   const std::function<void(std::span<Parameter* const>)>& work);

/// The whole gradients of parameters of one unit, but for their normalisers.
std::vector<Array> all_gather_gradients(std::span<Parameter* const> parameters);

/// After each rank has changed the elements that it updates: completes the working copies, and
/// tells older graphs.
void publish_weights(const ShardedModel& model, const std::vector<Parameter*>& changed);

}  // namespace lockstep::zero

#pragma once

#include "lockstep/nn/optimizer.hpp"

namespace lockstep {

inline Shape shape_of_state(const UpdateRule& rule, size_t index, const Shape& parameter) {
  return rule.needs_whole_parameters() ? rule.state_shape(index, parameter) : parameter;
}

/// Throws InputError unless `state` is what the rule keeps for a parameter of that shape.
void require_state_fits(const ParamState& state, const UpdateRule& rule, const Shape& parameter);

}  // namespace lockstep

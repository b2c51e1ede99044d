#pragma once

#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/models/positions.hpp"

namespace lockstep::layers {

/// causal_attention() with the dropout, scale, window and soft cap of `options`.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
              const Positions& positions, int64_t layer, AttentionOptions options);

}  // namespace lockstep::layers

#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

struct RotaryOpOptions {
  /// Only so many leading features of a head turn, and count as its width below. 0 for all.
  int64_t width = 0;
  double factor = 1;  // on those that turn
};

/// Rotary position embedding, as in Llama: turns the pair (i, i + width / 2) of each head of
/// x [batch, heads, time, width] by the angle position × inverse_frequencies[i], computed in fp32.
/// `inverse_frequencies` is fp32 [width / 2] and has no gradient. `positions` are integers [time]
/// or [batch, time]; 0, 1, ... by default.
Tensor rotary_embedding(const Tensor& x, const Tensor& inverse_frequencies,
                        const Tensor& positions = {}, const RotaryOpOptions& options = {});

}  // namespace lockstep

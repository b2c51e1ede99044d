// Attention from ordinary ops, for what the tiled kernels do not cover. Arguments are checked
// already. It holds all the scores, in fp32.
#pragma once

#include <array>

#include "lockstep/autograd/ops/attention.hpp"

namespace lockstep {

/// The query, the key and the value, or their gradients.
using Qkv = std::array<Tensor, 3>;

double attention_scale(const AttentionOptions& options, int64_t width);

Tensor composite_attention(const Qkv& operands, const AttentionOptions& options);

/// For operands of four axes. Dropout draws as in the forward pass if the random state is as then.
Qkv composite_attention_grad(const Qkv& operands, const Tensor& grad_output,
                             const AttentionOptions& options);

}  // namespace lockstep

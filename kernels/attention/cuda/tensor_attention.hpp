// Our attention on tensor cores.
#pragma once

#include "kernels/attention/attention.hpp"

namespace lockstep::cuda {

inline constexpr int64_t kWidestTensorHead = 128;

/// All operands but log_sum_exp have one 16-bit type, and rows of whole, aligned 128-bit words. The
/// scale is positive.
void tensor_attention(const kernels::Attention& k, Stream& stream);
void tensor_attention_grad(const kernels::AttentionGrad& k, Stream& stream);

}  // namespace lockstep::cuda

#pragma once

#include "kernels/attention.hpp"

namespace lockstep::cuda {

/// Our own attention, which takes every problem. It uses no tensor cores.
void tiled_attention(const kernels::Attention& k, Stream& stream);
void tiled_attention_grad(const kernels::AttentionGrad& k, Stream& stream);

}  // namespace lockstep::cuda

#pragma once

#include "kernels/loss/output_loss.hpp"

namespace lockstep::cuda {

/// Does the chunk without ever storing its logits, if the types, the sizes and the GPU allow.
bool try_fused_output_loss(const kernels::OutputLoss& k, Stream& stream);

}  // namespace lockstep::cuda

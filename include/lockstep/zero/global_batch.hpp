#pragma once

#include "lockstep/zero/engine.hpp"

namespace lockstep {

/// Takes the place of a loop over micro-batches, for a loss in which all samples of a step meet,
/// such as a contrastive one. No layout changes a bit of it.
///
/// `encode` returns a micro-batch's features, and any labels. Each is joined along its first axis
/// with those of the other micro-batches, in global order and with 16-bit values in fp32. Every
/// rank then calls `loss` on these, which returns a scalar and may use parameters of its own. Its
/// gradient goes back through each micro-batch's graph; step() reports it as the loss.
///
/// A rank keeps the graphs of all its micro-batches until then. Layout::recompute, or checkpoint()
/// in `encode`, makes them small.
void backward_over_global_batch(Engine& engine,
                                const std::function<std::vector<Tensor>(const MicroBatch&)>& encode,
                                const std::function<Tensor(const std::vector<Tensor>&)>& loss);

}  // namespace lockstep

// Tensors between ranks. All ranks make the same call, outside the loop over micro-batches, and
// get the same bits. What they compute follows the number of ranks, so it is for reports and
// decisions; for a loss over all ranks' samples, see global_batch.hpp. The results have no
// gradient, so a tensor that requires one needs detach() or NoGrad.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// The ranks' tensors in rank order, joined along the first axis, whose size may differ. A scalar
/// counts as one row.
Tensor all_gather(const Tensor& mine);

enum class ReduceOp : uint8_t { sum, mean, max, min };

/// Combines the ranks' tensors in rank order: (t0 + t1) + t2, and so on. 16-bit values are
/// combined in fp32, and rounded once.
Tensor all_reduce(const Tensor& mine, ReduceOp op = ReduceOp::sum);

/// A copy of the tensor that rank `source` gave. The others may give an undefined one, and then get
/// it on the default device.
Tensor broadcast(const Tensor& mine, int source = 0);

}  // namespace lockstep

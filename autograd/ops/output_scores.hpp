#pragma once

#include "lockstep/autograd/ops/linear_cross_entropy.hpp"

namespace lockstep {

/// linear_cross_entropy() without gradients, and the share of its targets that have the largest
/// logit.
std::pair<Tensor, Tensor> loss_and_accuracy(const Tensor& hidden, const Tensor& weight,
                                            const Tensor& targets, int64_t ignore_index,
                                            const LogitOptions& options);

}  // namespace lockstep

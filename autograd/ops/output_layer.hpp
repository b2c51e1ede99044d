// Results of an output layer that work through chunks of rows, and never hold all the logits.
#pragma once

#include "lockstep/autograd/ops/linear_cross_entropy.hpp"

namespace lockstep {

/// The logits hidden · weightᵀ, for hidden [rows, width] and weight [classes, width].
struct OutputOperands {
  Tensor hidden;
  Tensor weight;
  LogitOptions options;
};

/// fp32 [rows]: the log-probability of each row's class in `targets`, which is int64. It has the
/// bits of linear_cross_entropy's loss for that row.
Tensor linear_log_probs(const OutputOperands& output, const Tensor& targets);

/// The mean, over the rows whose target is not `ignore_index`, of
///   alpha × temperature² × KL(teacher ‖ student) + (1 - alpha) × the student's cross-entropy,
/// and then that of the divergence alone, which has no gradient. The divergence is between the
/// softmaxes at `temperature`, over the classes that both have.
std::pair<Tensor, Tensor> linear_distillation(const OutputOperands& student,
                                              const OutputOperands& teacher, const Tensor& targets,
                                              int64_t ignore_index, double temperature,
                                              double alpha);

}  // namespace lockstep

// Every loss is fp32. Input and target have one shape unless the target holds classes.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// `batchmean` divides the sum by the size of the first axis.
enum class Reduction : uint8_t { mean, sum, none, batchmean };

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean);
Tensor l1_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean);

/// `input` holds probabilities. Their logarithms are clamped at -100.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            Reduction reduction = Reduction::mean);
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        Reduction reduction = Reduction::mean);

struct KLDivOptions {
  Reduction reduction = Reduction::mean;
  bool log_target = false;
};

/// target * (log(target) - input), for log-probabilities in `input`. The divergence of each
/// sample, averaged, is Reduction::batchmean.
Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivOptions& options = {});

struct ClassLossOptions {
  /// [C]: how much each class counts, in the sum and in the mean's divisor.
  Tensor weight;
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;
};

/// `input` is [C], [N, C] or [N, C, ...]. `target` holds classes, and has that shape without C; or
/// it holds probabilities, and has that very shape. The mean is over the targets not ignored: with
/// none it is NaN, and its gradient is zero.
Tensor cross_entropy(const Tensor& input, const Tensor& target,
                     const ClassLossOptions& options = {});
/// The same for log-probabilities in `input`.
Tensor nll_loss(const Tensor& input, const Tensor& target, const ClassLossOptions& options = {});

}  // namespace lockstep

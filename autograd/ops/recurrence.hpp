// The ops of linear attention. `document_starts` is optional, and is as for attention.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

/// Each channel of x [batch, time, channels] is convolved with its row of weight [channels, taps],
/// whose last tap meets the token itself. No document sees another.
Tensor causal_convolution(const Tensor& x, const Tensor& weight,
                          const Tensor& document_starts = {});

struct DeltaRuleOptions {
  int64_t key_heads = 0;
  int64_t key_width = 0;
  int64_t value_width = 0;
  Tensor document_starts;
  /// For generation, without gradients: fp32 [batch, value heads, key width, value width] to go on
  /// from. It is updated in place.
  Tensor state;
};

/// As kernels/recurrence/delta_rule.hpp defines it, in fp32. The result is
/// [batch, time, value heads, value width], in the type of `qkv`. It has no second derivative.
Tensor gated_delta_rule(const Tensor& qkv, const Tensor& log_decay, const Tensor& beta,
                        const DeltaRuleOptions& options);

}  // namespace lockstep

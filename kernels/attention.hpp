#pragma once

#include "kernels/launch.hpp"
#include "runtime/philox.hpp"

namespace lockstep::kernels {

/// What attention and its gradient share. No size is 0. Every view of four axes, here and below,
/// has any strides but a last one of 1. `query`, `key` and `value` have one floating-point type.
struct AttentionProblem {
  View query;  // [batch, heads, queries, width]
  View key;    // [batch, kv_heads, keys, width]; head h reads h / (heads / kv_heads)
  View value;  // as `key`
  float scale = 1;
  /// Query i sees the keys up to i + query_offset, which is not negative; otherwise all.
  bool causal = false;
  int64_t query_offset = 0;
  /// Optional contiguous int32 [batch, queries]: the first key that each query sees. One below 0
  /// or past the query's last key is an error.
  View document_starts;
  /// Probabilities are dropped as the elements of a [batch, heads, queries, keys] tensor under
  /// `draw` are, and the others divided by 1 - dropout.
  float dropout = 0;
  RandomDraw draw;
};

/// output = dropout(softmax(scale × query · keyᵀ over the keys seen)) · value
struct Attention {
  static constexpr const char* kName = "attention";
  AttentionProblem problem;
  View output;       // the shape and type of `query`
  View log_sum_exp;  // contiguous fp32 [batch, heads, queries]: of the scaled scores seen
};

/// Writes all three gradients from what Attention wrote: in fp32 on the CPU, in any type on a GPU.
struct AttentionGrad {
  static constexpr const char* kName = "attention_grad";
  AttentionProblem problem;
  View output;
  View log_sum_exp;
  View grad_output;  // the type of `output`
  View grad_query;
  View grad_key;
  View grad_value;
};

/// As for any kernel, and counts the operations for a profile.
void launch(Device device, const Attention& kernel);
void launch(Device device, const AttentionGrad& kernel);

}  // namespace lockstep::kernels

#pragma once

#include <algorithm>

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
  /// Above 0, a scaled score s becomes softcap × tanh(s / softcap).
  float softcap = 0;

  /// Of one product of queries and keys.
  double score_operations() const {
    const auto queries = static_cast<double>(query.shape[2]);
    const auto keys = static_cast<double>(key.shape[2]);
    const double seen =
        causal ? std::min(keys, static_cast<double>(query_offset) + queries / 2) : keys;
    return 2 * static_cast<double>(query.numel()) * seen;
  }
};

/// output = dropout(softmax(scale × query · keyᵀ over the keys seen)) · value
struct Attention {
  static constexpr const char* kName = "attention";
  AttentionProblem problem;
  View output;       // the shape and type of `query`
  View log_sum_exp;  // contiguous fp32 [batch, heads, queries]: of the scaled scores seen

  double operations() const { return 2 * problem.score_operations(); }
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

  double operations() const { return 5 * problem.score_operations(); }  // the scores again, too
};

}  // namespace lockstep::kernels

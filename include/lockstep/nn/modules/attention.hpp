#pragma once

#include "lockstep/nn/modules/linear.hpp"

namespace lockstep {

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  /// The widths of keys and of values; 0 for `embed_dim`.
  int64_t kdim = 0;
  int64_t vdim = 0;
  /// Inputs and outputs are [batch, time, features] and not [time, batch, features].
  bool batch_first = false;
};

/// As in PyTorch's modules, true hides a key, and a floating-point mask is added to the scores.
/// The scores are never stored under a bool `key_padding_mask` alone, or `is_causal` alone.
struct AttentionMasks {
  /// [batch, keys]
  Tensor key_padding_mask;
  /// [queries, keys], or [batch × heads, queries, keys]
  Tensor attn_mask;
  /// It needs no `attn_mask` beside it.
  bool is_causal = false;
};

/// With PyTorch's parameter names and first values. The batch axis may be left out everywhere.
class MultiheadAttention : public Module<MultiheadAttention> {
 public:
  MultiheadAttention(int64_t embed_dim, int64_t num_heads,
                     const MultiheadAttentionOptions& options = {});

  /// The output alone, as with `need_weights=False`.
  Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionMasks& masks = {});
  /// Self-attention, with one product for all three projections.
  Tensor forward(const Tensor& x, const AttentionMasks& masks = {});

  /// [batch, heads, queries, keys], before dropout.
  Tensor attention_weights(const Tensor& query, const Tensor& key,
                           const AttentionMasks& masks = {}) const;

  Tensor in_proj_weight;  // [3 × embed_dim, embed_dim]; undefined where `kdim` or `vdim` differs
  Tensor in_proj_bias;    // [3 × embed_dim], or undefined
  Linear& out_proj;

 private:
  Tensor with_batch_first(const Tensor& x) const;
  Tensor project(int which, const Tensor& x) const;
  Tensor finish(const Tensor& heads, const Tensor& query);

  int64_t heads_;
  MultiheadAttentionOptions options_;
  std::vector<Tensor> separate_weights_;
};

}  // namespace lockstep

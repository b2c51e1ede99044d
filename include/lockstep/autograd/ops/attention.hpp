// softmax(query · keyᵀ × scale) · value, in tiles, so that memory grows with the length and not
// with its square. So does a padding mask: a bool `attn_mask` [batch, 1, 1, keys] without
// `is_causal`. Any other mask, values of another width than the keys, and second derivatives take
// ordinary ops instead, which do hold all the scores.
#pragma once

#include "lockstep/autograd/tensor.hpp"

namespace lockstep {

struct AttentionOptions {
  /// Broadcasts to [..., queries, keys]. Boolean: true where a query may look. Otherwise it is
  /// added to the scores. A query that may look nowhere gives zeros.
  Tensor attn_mask;
  /// Applied whenever it is above 0, so pass 0 outside training.
  double dropout_p = 0;
  /// Query i sees the keys up to i + query_offset.
  bool is_causal = false;
  /// 1/√(head width) by default.
  std::optional<double> scale;
  /// Lets keys and values have fewer heads, each serving a run of the query's heads.
  bool enable_gqa = false;
  /// With `is_causal`: the position of the first query, which is the length of a key-value cache.
  int64_t query_offset = 0;
  /// With `is_causal`, for packed documents: integers [batch, queries] that give the first key
  /// that each query sees.
  Tensor document_starts;
  /// With `is_causal`: a query sees only so many keys, its own and those just before. 0 for all.
  int64_t window = 0;
  /// Above 0, each scaled score s becomes softcap × tanh(s / softcap), before any mask.
  double softcap = 0;
};

/// query [..., heads, queries, width], key [..., heads, keys, width] and
/// value [..., heads, keys, value width] give [..., heads, queries, value width]. Four axes that
/// are a transposed [batch, time, heads, width] need no copy, and the result is laid out alike.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

/// Attention on the output of one projection: qkv [batch, time, 3 × heads × width] holds all the
/// queries' heads, then the keys', then the values'. The result is [batch, time, heads × width].
Tensor packed_attention(const Tensor& qkv, int64_t heads, const AttentionOptions& options = {});

}  // namespace lockstep

#include "autograd/ops/composite_attention.hpp"

#include <cmath>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "lockstep/autograd/ops/softmax.hpp"

namespace lockstep {
namespace {

/// In fp32, with each head of the key and the value repeated for the query's heads that it serves.
Qkv widened(const Qkv& operands) {
  Qkv result;
  for (int i = 0; i < 3; ++i) {
    result[i] = operands[i].to(DType::float32);
    if (result[i].dim() < 3 || result[i].size(-3) == result[0].size(-3)) continue;
    Shape repeated = result[i].shape();
    repeated.insert(repeated.size() - 2, result[0].size(-3) / repeated[-3]);
    result[i] = result[i].unsqueeze(-3).expand(repeated).flatten(-4, -3);
  }
  return result;
}

Tensor scores_of(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  const Tensor scores =
      matmul(query, key.transpose(-1, -2)) * attention_scale(options, query.size(-1));
  return options.softcap > 0 ? tanh(scores / options.softcap) * options.softcap : scores;
}

Tensor probabilities(Tensor scores, const AttentionOptions& options) {
  if (const Tensor& mask = options.attn_mask; mask.defined()) {
    scores = mask.dtype() == DType::boolean ? where(mask, scores, -INFINITY) : scores + mask;
  }
  if (options.is_causal) {
    const Tensor keys = arange(scores.size(-1), DType::int64, scores.device());
    const Tensor last = arange(scores.size(-2), DType::int64, scores.device()).unsqueeze(1) +
                        std::min<int64_t>(options.query_offset, INT32_MAX);
    scores = masked_fill(scores, keys > last, -INFINITY);
    if (options.window > 0) scores = masked_fill(scores, keys <= last - options.window, -INFINITY);
  }
  if (const Tensor& starts = options.document_starts; starts.defined()) {
    const Tensor keys = arange(scores.size(-1), DType::int64, scores.device());
    scores = masked_fill(scores, keys < starts.unsqueeze(1).unsqueeze(3), -INFINITY);
  }
  if (!options.attn_mask.defined() && options.window == 0) return softmax(scores, -1);
  const Tensor blind = all(scores == -INFINITY, -1, true);
  return masked_fill(softmax(masked_fill(scores, blind, 0), -1), blind, 0);
}

}  // namespace

double attention_scale(const AttentionOptions& options, int64_t width) {
  return options.scale.value_or(width > 0 ? 1 / std::sqrt(static_cast<double>(width)) : 1);
}

Tensor composite_attention(const Qkv& operands, const AttentionOptions& options) {
  const auto [query, key, value] = widened(operands);
  const Tensor weights =
      dropout(probabilities(scores_of(query, key, options), options), options.dropout_p);
  return matmul(weights, value).to(operands[0].dtype());
}

Qkv composite_attention_grad(const Qkv& operands, const Tensor& grad_output,
                             const AttentionOptions& options) {
  const auto [query, key, value] = widened(operands);
  const Tensor grad = grad_output.to(DType::float32);
  const Tensor scores = scores_of(query, key, options);
  const Tensor weights = probabilities(scores, options);
  const Tensor kept =
      options.dropout_p > 0 ? weights * dropout(ones_like(weights), options.dropout_p) : weights;
  const Tensor terms = kept * matmul(grad, value.transpose(-1, -2));
  Tensor grad_scores =
      (terms - weights * terms.sum(-1, true)) * attention_scale(options, query.size(-1));
  if (options.softcap > 0) grad_scores = grad_scores * (1 - square(scores / options.softcap));
  const auto sum_groups = [shape = operands[1].shape()](const Tensor& each) {
    return each.reshape({shape[0], shape[1], -1, shape[2], shape[3]}).sum(2);
  };
  return {matmul(grad_scores, key), sum_groups(matmul(grad_scores.transpose(-1, -2), query)),
          sum_groups(matmul(kept.transpose(-1, -2), grad))};
}

}  // namespace lockstep

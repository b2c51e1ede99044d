#include "lockstep/nn/modules/attention.hpp"

#include <cmath>

#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "nn/option_checks.hpp"

namespace lockstep {
namespace {

constexpr const char* kMultihead = "MultiheadAttention";

Init xavier_uniform(int64_t rows, int64_t columns) {
  const double bound = std::sqrt(6 / static_cast<double>(rows + columns));
  return Init::uniform(-bound, bound);
}

/// A module's mask as attention takes it, where true lets a query look.
Tensor inverted(const char* name, const Tensor& mask) {
  if (is_floating(mask.dtype())) return mask;
  if (mask.dtype() == DType::boolean) return logical_not(mask);
  fail_op(Op(kMultihead, {}),
          "{} is {}; give bools that are true where a key is hidden, such as `attention_mask == 0`",
          name, mask.dtype());
}

Tensor both_masks(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  if (a.dtype() != DType::boolean) return b.dtype() == DType::boolean ? both_masks(b, a) : a + b;
  return b.dtype() == DType::boolean ? logical_and(a, b) : where(a, b, -INFINITY);
}

/// `scores` is [batch, heads, queries, keys].
AttentionOptions options_for(const AttentionMasks& masks, const Shape& scores, double dropout) {
  const int64_t batch = scores[0], queries = scores[2], keys = scores[3];
  Tensor padding = masks.key_padding_mask;
  Tensor pairs = masks.attn_mask;
  if (padding.defined()) {
    if (padding.shape() != Shape{batch, keys} && (batch != 1 || padding.shape() != Shape{keys})) {
      fail_op(Op(kMultihead, {}),
              "key_padding_mask has shape {}; give [batch, keys], which is [{}, {}], and check "
              "batch_first",
              padding.shape(), batch, keys);
    }
    padding = inverted("key_padding_mask", padding).reshape({batch, 1, 1, keys});
  }
  if (pairs.defined()) {
    const Shape by_head{batch * scores[1], queries, keys};
    if (pairs.shape() != Shape{queries, keys} && pairs.shape() != by_head) {
      fail_op(Op(kMultihead, {}),
              "attn_mask has shape {}; give [{}, {}] or {}, and check batch_first", pairs.shape(),
              queries, keys, by_head);
    }
    pairs = inverted("attn_mask", pairs.dim() == 3 ? pairs.reshape(scores) : pairs);
  }
  return {
      .attn_mask = both_masks(padding, pairs), .dropout_p = dropout, .is_causal = masks.is_causal};
}

Shape scores_shape(const Tensor& queries, const Tensor& keys) {
  if (queries.size(0) != keys.size(0)) {
    fail_op(Op(kMultihead, {}), "the query has a batch of {} and the key of {}; check batch_first",
            queries.size(0), keys.size(0));
  }
  return {queries.size(0), queries.size(1), queries.size(2), keys.size(2)};
}

}  // namespace

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : out_proj(
          register_module<Linear>("out_proj", embed_dim, embed_dim, LinearOptions{options.bias})),
      heads_(num_heads),
      options_(options) {
  const int64_t key_width = options.kdim != 0 ? options.kdim : embed_dim;
  const int64_t value_width = options.vdim != 0 ? options.vdim : embed_dim;
  check_sizes(kMultihead, {{"embed_dim", embed_dim},
                           {"num_heads", num_heads},
                           {"kdim", key_width},
                           {"vdim", value_width}});
  check_dropout(kMultihead, options.dropout);
  if (embed_dim % num_heads != 0) {
    fail("MultiheadAttention's embed_dim is {}; make it a multiple of the {} heads", embed_dim,
         num_heads);
  }
  const auto add_weight = [this](const char* name, int64_t rows, int64_t columns) {
    return register_parameter(name, {rows, columns}, xavier_uniform(rows, columns));
  };
  if (key_width == embed_dim && value_width == embed_dim) {
    in_proj_weight = add_weight("in_proj_weight", 3 * embed_dim, embed_dim);
  } else {
    separate_weights_ = {add_weight("q_proj_weight", embed_dim, embed_dim),
                         add_weight("k_proj_weight", embed_dim, key_width),
                         add_weight("v_proj_weight", embed_dim, value_width)};
  }
  if (!options.bias) return;
  in_proj_bias = register_parameter("in_proj_bias", {3 * embed_dim}, Init::constant(0));
  initialize(out_proj.bias, Init::constant(0));
}

Tensor MultiheadAttention::with_batch_first(const Tensor& x) const {
  if (x.dim() == 2) return x.unsqueeze(0);
  if (x.dim() == 3) return options_.batch_first ? x : x.transpose(0, 1);
  fail_op(Op(kMultihead, {}), "an input has shape {}; give [{}, features]", x.shape(),
          options_.batch_first ? "batch, time" : "time, batch");
}

Tensor MultiheadAttention::project(int which, const Tensor& x) const {
  const int64_t width = out_proj.weight.size(0);
  const auto part = [&](const Tensor& all) {
    return all.defined() ? all.narrow(0, which * width, width) : all;
  };
  const Tensor rows = with_batch_first(x);
  const Tensor weight = in_proj_weight.defined() ? part(in_proj_weight) : separate_weights_[which];
  return linear(rows, weight, part(in_proj_bias))
      .view({rows.size(0), rows.size(1), heads_, width / heads_})
      .transpose(1, 2);
}

Tensor MultiheadAttention::finish(const Tensor& heads, const Tensor& query) {
  return out_proj(query.dim() == 2 ? heads.squeeze(0) : with_batch_first(heads));
}

Tensor MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const AttentionMasks& masks) {
  const Tensor queries = project(0, query);
  const Tensor keys = project(1, key);
  const Tensor values = project(2, value);
  const AttentionOptions options =
      options_for(masks, scores_shape(queries, keys), is_training() ? options_.dropout : 0);
  return finish(
      scaled_dot_product_attention(queries, keys, values, options).transpose(1, 2).flatten(2),
      query);
}

Tensor MultiheadAttention::forward(const Tensor& x, const AttentionMasks& masks) {
  if (!in_proj_weight.defined()) return forward(x, x, x, masks);
  const Tensor packed = linear(with_batch_first(x), in_proj_weight, in_proj_bias);
  const Shape scores{packed.size(0), heads_, packed.size(1), packed.size(1)};
  const AttentionOptions options = options_for(masks, scores, is_training() ? options_.dropout : 0);
  return finish(packed_attention(packed, heads_, options), x);
}

Tensor MultiheadAttention::attention_weights(const Tensor& query, const Tensor& key,
                                             const AttentionMasks& masks) const {
  const Tensor queries = project(0, query);
  const Tensor keys = project(1, key);
  const Shape scores = scores_shape(queries, keys);
  const Tensor identity =
      eye(scores[3], keys.dtype(), keys.device()).expand({scores[0], heads_, -1, -1});
  const Tensor weights =
      scaled_dot_product_attention(queries, keys, identity, options_for(masks, scores, 0));
  return query.dim() == 2 ? weights.squeeze(0) : weights;
}

}  // namespace lockstep

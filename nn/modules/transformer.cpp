#include "lockstep/nn/modules/transformer.hpp"

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "runtime/function_ref.hpp"

namespace lockstep {
namespace {

std::shared_ptr<MultiheadAttention> make_attention(int64_t d_model, int64_t heads,
                                                   const TransformerLayerOptions& options) {
  return std::make_shared<MultiheadAttention>(
      d_model, heads,
      MultiheadAttentionOptions{
          .dropout = options.dropout, .bias = options.bias, .batch_first = options.batch_first});
}

std::shared_ptr<LayerNorm> make_norm(int64_t d_model, const TransformerLayerOptions& options) {
  return std::make_shared<LayerNorm>(
      d_model, LayerNormOptions{.eps = options.layer_norm_eps, .bias = options.bias});
}

/// The residual connections of one call of a layer.
struct Sublayers {
  const TransformerLayerOptions& options;
  bool training;
  Tensor x;

  void add(LayerNorm& norm, FunctionRef<Tensor(const Tensor&)> part) {
    const Tensor sum =
        x + dropout(part(options.norm_first ? norm(x) : x), options.dropout, training);
    x = options.norm_first ? sum : norm(sum);
  }

  void add_feed_forward(LayerNorm& norm, Linear& up, Linear& down) {
    add(norm, [&](const Tensor& in) {
      return down(dropout(options.activation(up(in)), options.dropout, training));
    });
  }
};

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(int64_t d_model, int64_t heads,
                                                 const TransformerLayerOptions& options)
    : self_attn(register_module("self_attn", make_attention(d_model, heads, options))),
      linear1(register_module<Linear>("linear1", d_model, options.dim_feedforward,
                                      LinearOptions{options.bias})),
      linear2(register_module<Linear>("linear2", options.dim_feedforward, d_model,
                                      LinearOptions{options.bias})),
      norm1(register_module("norm1", make_norm(d_model, options))),
      norm2(register_module("norm2", make_norm(d_model, options))),
      options_(options) {}

Tensor TransformerEncoderLayer::forward(const Tensor& x, const AttentionMasks& masks) {
  Sublayers chain{options_, is_training(), x};
  chain.add(norm1, [&](const Tensor& in) { return self_attn(in, masks); });
  chain.add_feed_forward(norm2, linear1, linear2);
  return chain.x;
}

TransformerDecoderLayer::TransformerDecoderLayer(int64_t d_model, int64_t heads,
                                                 const TransformerLayerOptions& options)
    : self_attn(register_module("self_attn", make_attention(d_model, heads, options))),
      multihead_attn(register_module("multihead_attn", make_attention(d_model, heads, options))),
      linear1(register_module<Linear>("linear1", d_model, options.dim_feedforward,
                                      LinearOptions{options.bias})),
      linear2(register_module<Linear>("linear2", options.dim_feedforward, d_model,
                                      LinearOptions{options.bias})),
      norm1(register_module("norm1", make_norm(d_model, options))),
      norm2(register_module("norm2", make_norm(d_model, options))),
      norm3(register_module("norm3", make_norm(d_model, options))),
      options_(options) {}

Tensor TransformerDecoderLayer::forward(const Tensor& x, const Tensor& memory,
                                        const AttentionMasks& masks,
                                        const AttentionMasks& memory_masks) {
  Sublayers chain{options_, is_training(), x};
  chain.add(norm1, [&](const Tensor& in) { return self_attn(in, masks); });
  chain.add(norm2,
            [&](const Tensor& in) { return multihead_attn(in, memory, memory, memory_masks); });
  chain.add_feed_forward(norm3, linear1, linear2);
  return chain.x;
}

}  // namespace lockstep

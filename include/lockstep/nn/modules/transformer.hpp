// The layers of "Attention Is All You Need", with PyTorch's parameter names.
#pragma once

#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/modules/attention.hpp"
#include "lockstep/nn/modules/normalization.hpp"

namespace lockstep {

struct TransformerLayerOptions {
  int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::function<Tensor(const Tensor&)> activation = relu;
  double layer_norm_eps = 1e-5;
  /// Inputs and outputs are [batch, time, features] and not [time, batch, features].
  bool batch_first = false;
  /// Each norm goes before its part, and not after the residual sum.
  bool norm_first = false;
  bool bias = true;
};

class TransformerEncoderLayer : public Module<TransformerEncoderLayer> {
 public:
  TransformerEncoderLayer(int64_t d_model, int64_t heads,
                          const TransformerLayerOptions& options = {});

  Tensor forward(const Tensor& x, const AttentionMasks& masks = {});

  MultiheadAttention& self_attn;
  Linear& linear1;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;

 private:
  TransformerLayerOptions options_;
};

class TransformerDecoderLayer : public Module<TransformerDecoderLayer> {
 public:
  TransformerDecoderLayer(int64_t d_model, int64_t heads,
                          const TransformerLayerOptions& options = {});

  /// `masks` are for the attention of `x` to itself, and `memory_masks` for that to `memory`.
  Tensor forward(const Tensor& x, const Tensor& memory, const AttentionMasks& masks = {},
                 const AttentionMasks& memory_masks = {});

  MultiheadAttention& self_attn;
  MultiheadAttention& multihead_attn;
  Linear& linear1;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;
  LayerNorm& norm3;

 private:
  TransformerLayerOptions options_;
};

/// Layers, each a block with first values of its own, and then an optional `norm`.
template <class Layer>
class TransformerStack : public Module<TransformerStack<Layer>> {
 public:
  TransformerStack(int64_t d_model, int64_t heads, int64_t num_layers,
                   const TransformerLayerOptions& options = {},
                   const std::shared_ptr<LayerNorm>& norm = nullptr)
      : layers(this->template register_module<ModuleList<Layer>>("layers")), norm_(norm) {
    for (int64_t i = 0; i < num_layers; ++i) layers.emplace_back(d_model, heads, options);
    if (norm) this->register_module("norm", norm);
  }

  /// It takes what a layer takes.
  template <class... Arguments>
  Tensor forward(Tensor x, const Arguments&... arguments) {
    for (Layer& layer : layers) x = layer(x, arguments...);
    return norm_ ? (*norm_)(x) : x;
  }

  ModuleList<Layer>& layers;

 private:
  std::shared_ptr<LayerNorm> norm_;
};

using TransformerEncoder = TransformerStack<TransformerEncoderLayer>;
using TransformerDecoder = TransformerStack<TransformerDecoderLayer>;

}  // namespace lockstep

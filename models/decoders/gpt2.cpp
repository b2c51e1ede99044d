#include "lockstep/models/gpt2.hpp"

#include <cmath>

#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/nn/modules/embedding.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/modules/normalization.hpp"
#include "models/layers/construction.hpp"

namespace lockstep {
namespace {

GPT2Options resolved(GPT2Options options) {
  if (options.ff_width == 0) options.ff_width = 4 * options.width;
  check_sizes("GPT2", {{"layers", options.layers},
                       {"heads", options.heads},
                       {"width", options.width},
                       {"ff_width", options.ff_width},
                       {"context", options.context},
                       {"vocab", options.vocab}});
  check_heads("GPT2", options.heads, options.width);
  check_dropout("GPT2", options.dropout);
  return options;
}

/// Two layers whose result is added to the residual stream.
template <class Derived>
class Branch : public Module<Derived> {
 protected:
  Branch(const GPT2Options& options, const char* first_name, int64_t first_outputs,
         int64_t second_inputs)
      : first_(this->template register_module<Linear>(first_name, options.width, first_outputs)),
        second_(this->template register_module<Linear>("c_proj", second_inputs, options.width)),
        dropout_(options.dropout) {
    // The stream adds up two branches a layer, so their outputs start that much smaller.
    const double branches = 2.0 * static_cast<double>(options.layers);
    initialize(first_.weight, Init::normal(0, kWeightDeviation));
    initialize(second_.weight, Init::normal(0, kWeightDeviation / std::sqrt(branches)));
    initialize(first_.bias, Init::constant(0));
    initialize(second_.bias, Init::constant(0));
  }

  double dropout_rate() const { return this->is_training() ? dropout_ : 0; }

  /// Without dropout, `last_layer` adds the residual itself.
  template <class Layer>
  Tensor add_to(const Tensor& residual, const Layer& last_layer) const {
    if (dropout_rate() == 0) return last_layer(residual);
    return residual + dropout(last_layer(Tensor()), dropout_rate());
  }

  Linear& first_;
  Linear& second_;

 private:
  double dropout_;
};

class Attention : public Branch<Attention> {
 public:
  Attention(const GPT2Options& options, int64_t layer)
      : Branch(options, "c_attn", 3 * options.width, options.width),
        heads_(options.heads),
        layer_(layer) {}

  Tensor forward(const Tensor& x, const Tensor& residual, const Positions& positions) {
    const Tensor mixed = mix(first_(x), positions);
    return add_to(residual, [&](const Tensor& addend) { return second_(mixed, addend); });
  }

 private:
  Tensor mix(const Tensor& qkv, const Positions& positions) const {
    if (positions.cache == nullptr && positions.batch == nullptr &&
        !positions.sequences.defined()) {
      return packed_attention(qkv, heads_,
                              {.dropout_p = dropout_rate(),
                               .is_causal = true,
                               .document_starts = positions.document_starts});
    }
    const Tensor parts =
        qkv.view({qkv.size(0), qkv.size(1), 3, heads_, -1}).permute({2, 0, 3, 1, 4});
    return causal_attention(parts[0], parts[1], parts[2], positions, layer_, dropout_rate());
  }

  int64_t heads_;
  int64_t layer_;
};

class FeedForward : public Branch<FeedForward> {
 public:
  explicit FeedForward(const GPT2Options& options)
      : Branch(options, "c_fc", options.ff_width, options.ff_width) {}

  Tensor forward(const Tensor& x, const Tensor& residual) {
    return add_to(residual, [&](const Tensor& addend) {
      if (first_.adapter || second_.adapter) return second_(gelu_tanh(first_(x)), addend);
      return feed_forward(x, first_.weight, first_.bias, second_.weight, second_.bias,
                          {.residual = addend});
    });
  }
};

}  // namespace

class GPT2::Block : public Module<Block> {
 public:
  Block(const GPT2Options& options, int64_t layer)
      : attention_norm_(
            register_module<LayerNorm>("ln_1", options.width, LayerNormOptions{options.norm_eps})),
        attention_(register_module<Attention>("attn", options, layer)),
        feed_forward_norm_(
            register_module<LayerNorm>("ln_2", options.width, LayerNormOptions{options.norm_eps})),
        feed_forward_(register_module<FeedForward>("mlp", options)) {}

  Tensor forward(const Tensor& x, const Positions& positions) {
    const Tensor mixed = attention_(attention_norm_(x), x, positions);
    return feed_forward_(feed_forward_norm_(mixed), mixed);
  }

 private:
  LayerNorm& attention_norm_;
  Attention& attention_;
  LayerNorm& feed_forward_norm_;
  FeedForward& feed_forward_;
};

GPT2::GPT2(const GPT2Options& options)
    : options_(resolved(options)),
      token_embedding_(register_module<Embedding>("wte", options.vocab, options.width)),
      position_embedding_(register_module<Embedding>("wpe", options.context, options.width)),
      blocks_(register_module<ModuleList<Block>>("h")),
      final_norm_(
          register_module<LayerNorm>("ln_f", options.width, LayerNormOptions{options.norm_eps})) {
  initialize(token_embedding_.weight, Init::normal(0, kWeightDeviation));
  initialize(position_embedding_.weight, Init::normal(0, kWeightDeviation));
  for (int64_t layer = 0; layer < options.layers; ++layer) blocks_.emplace_back(options_, layer);
}

Tensor GPT2::features(const Tensor& tokens, const Positions& positions) {
  Tensor x = token_embedding_(tokens);
  x = x + position_embedding_(positions.indices);
  x = dropout(x, options_.dropout, is_training());
  for (Block& block : blocks_) x = block(x, positions);
  return final_norm_(x);
}

Tensor GPT2::head_weight() const { return token_embedding_.weight; }

}  // namespace lockstep

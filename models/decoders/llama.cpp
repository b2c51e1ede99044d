#include "lockstep/models/llama.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/normalization.hpp"
#include "lockstep/autograd/ops/rotary.hpp"
#include "lockstep/autograd/ops/swiglu.hpp"
#include "lockstep/nn/modules/embedding.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "models/decoders/construction.hpp"

namespace lockstep {
namespace {

void check_rotations(const LlamaOptions& options) {
  if (options.head_width % 2 != 0) {
    fail("Llama's heads are {} wide, but rotations turn pairs; make that even", options.head_width);
  }
  const RotaryScaling& scaling = options.rotary_scaling;
  if (!(options.rotary_base > 0 && scaling.factor > 0 && scaling.original_context > 0 &&
        scaling.high_frequency_factor > scaling.low_frequency_factor)) {
    fail(
        "Llama's rotary base ({}), scaling factor ({}) and original context ({}) must be above 0, "
        "and its high frequency factor ({}) above the low one ({})",
        options.rotary_base, scaling.factor, scaling.original_context,
        scaling.high_frequency_factor, scaling.low_frequency_factor);
  }
}

LlamaOptions resolved(LlamaOptions options) {
  check_sizes("Llama", {{"layers", options.layers},
                        {"heads", options.heads},
                        {"width", options.width},
                        {"context", options.context},
                        {"vocab", options.vocab}});
  if (options.kv_heads == 0) options.kv_heads = options.heads;
  if (options.ff_width == 0) options.ff_width = (8 * options.width / 3 + 63) / 64 * 64;
  if (options.head_width == 0) {
    check_heads("Llama", options.heads, options.width);
    options.head_width = options.width / options.heads;
  }
  check_sizes("Llama", {{"kv_heads", options.kv_heads},
                        {"head_width", options.head_width},
                        {"ff_width", options.ff_width}});
  if (options.heads % options.kv_heads != 0) {
    fail("Llama's {} key-value heads do not divide its {} heads; use a divisor", options.kv_heads,
         options.heads);
  }
  if (!(options.clip_qkv >= 0 && options.norm_eps >= 0)) {
    fail("Llama's clip_qkv is {} and its norm_eps {}; neither may be negative", options.clip_qkv,
         options.norm_eps);
  }
  check_rotations(options);
  check_dropout("Llama", options.dropout);
  return options;
}

/// How much of its speed a rotation keeps.
double kept_share(const RotaryScaling& scaling, double frequency) {
  if (scaling.type == RotaryScaling::Type::none) return 1;
  if (scaling.type == RotaryScaling::Type::linear) return 1 / scaling.factor;
  const double turns =
      static_cast<double>(scaling.original_context) * frequency / (2 * std::numbers::pi);
  const double low = scaling.low_frequency_factor;
  const double fast = std::clamp((turns - low) / (scaling.high_frequency_factor - low), 0.0, 1.0);
  return fast + (1 - fast) / scaling.factor;
}

/// In fp32, as the published models were trained: far positions magnify the last bit.
std::vector<float> rotary_frequencies(const LlamaOptions& options) {
  std::vector<float> frequencies;
  for (int64_t i = 0; i < options.head_width; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(options.head_width);
    const float frequency = 1 / std::pow(static_cast<float>(options.rotary_base), exponent);
    frequencies.push_back(
        static_cast<float>(frequency * kept_share(options.rotary_scaling, frequency)));
  }
  return frequencies;
}

std::shared_ptr<Linear> projection(int64_t inputs, int64_t outputs, bool bias) {
  auto layer = std::make_shared<Linear>(inputs, outputs, LinearOptions{bias});
  initialize(layer->weight, Init::normal(0, kWeightDeviation));
  if (bias) initialize(layer->bias, Init::constant(0));
  return layer;
}

std::shared_ptr<Embedding> token_table(const LlamaOptions& options) {
  auto table = std::make_shared<Embedding>(options.vocab, options.width);
  initialize(table->weight, Init::normal(0, kWeightDeviation));
  return table;
}

class RotaryAttention : public Module<RotaryAttention> {
 public:
  RotaryAttention(const LlamaOptions& options, int64_t layer)
      : options_(options),
        layer_(layer),
        query_(add_input_layer("q_proj", options.heads)),
        key_(add_input_layer("k_proj", options.kv_heads)),
        value_(add_input_layer("v_proj", options.kv_heads)),
        output_(
            register_module("o_proj", projection(options.heads * options.head_width, options.width,
                                                 options.attention_output_bias))) {}

  Tensor forward(const Tensor& x, const Tensor& residual, const Positions& positions,
                 const Tensor& frequencies) {
    const Tensor query = rotary_embedding(heads_of(query_(x)), frequencies, positions.indices);
    const Tensor key = rotary_embedding(heads_of(key_(x)), frequencies, positions.indices);
    const Tensor value = heads_of(value_(x));
    const double dropout = is_training() ? options_.dropout : 0;
    return output_(causal_attention(query, key, value, positions, layer_, dropout), residual);
  }

 private:
  Linear& add_input_layer(const char* name, int64_t heads) {
    return register_module(
        name, projection(options_.width, heads * options_.head_width, options_.qkv_bias));
  }

  Tensor heads_of(Tensor x) const {
    if (options_.clip_qkv > 0) x = clamp(x, -options_.clip_qkv, options_.clip_qkv);
    const int64_t width = options_.head_width;
    return x.view({x.size(0), x.size(1), x.size(2) / width, width}).transpose(1, 2);
  }

  LlamaOptions options_;
  int64_t layer_;
  Linear& query_;
  Linear& key_;
  Linear& value_;
  Linear& output_;
};

class GatedFeedForward : public Module<GatedFeedForward> {
 public:
  explicit GatedFeedForward(const LlamaOptions& options)
      : gate_(register_module("gate_proj",
                              projection(options.width, options.ff_width, options.ff_bias))),
        up_(register_module("up_proj",
                            projection(options.width, options.ff_width, options.ff_bias))),
        down_(register_module("down_proj",
                              projection(options.ff_width, options.width, options.ff_bias))) {}

  Tensor forward(const Tensor& x, const Tensor& residual) {
    const Tensor gate = gate_(x);  // the order of calls is that of the sums in backward
    return down_(swiglu(gate, up_(x)), residual);
  }

 private:
  Linear& gate_;
  Linear& up_;
  Linear& down_;
};

}  // namespace

class Llama::Norm : public Module<Norm> {
 public:
  explicit Norm(const LlamaOptions& options) : shape_{options.width}, eps_(options.norm_eps) {
    if (options.norm != LlamaOptions::Norm::rms) return;
    weight_ = register_parameter("weight", shape_, Init::constant(1));
  }

  Tensor forward(const Tensor& x) {
    return weight_.defined() ? rms_norm(x, shape_, weight_, eps_)
                             : layer_norm(x, shape_, {}, {}, eps_);
  }

 private:
  Shape shape_;
  double eps_;
  Tensor weight_;
};

class Llama::Block : public Module<Block> {
 public:
  Block(const LlamaOptions& options, int64_t layer)
      : attention_norm_(register_module<Norm>("input_layernorm", options)),
        attention_(register_module<RotaryAttention>("self_attn", options, layer)),
        feed_forward_norm_(register_module<Norm>("post_attention_layernorm", options)),
        feed_forward_(register_module<GatedFeedForward>("mlp", options)) {}

  Tensor forward(const Tensor& x, const Positions& positions, const Tensor& frequencies) {
    const Tensor mixed = attention_(attention_norm_(x), x, positions, frequencies);
    return feed_forward_(feed_forward_norm_(mixed), mixed);
  }

 private:
  Norm& attention_norm_;
  RotaryAttention& attention_;
  Norm& feed_forward_norm_;
  GatedFeedForward& feed_forward_;
};

Llama::Llama(const LlamaOptions& options)
    : options_(resolved(options)),
      frequencies_(rotary_frequencies(options_)),
      embedding_(register_module("embed_tokens", token_table(options))),
      blocks_(register_module<ModuleList<Block>>("layers")),
      final_norm_(register_module<Norm>("norm", options)),
      head_(options.tie_embeddings ? embedding_
                                   : register_module("lm_head", token_table(options))) {
  for (int64_t layer = 0; layer < options.layers; ++layer) blocks_.emplace_back(options_, layer);
}

Tensor Llama::features(const Tensor& tokens, const Positions& positions) {
  const Tensor frequencies =
      from_memory(frequencies_.data(), {std::ssize(frequencies_)}, DType::float32, tokens.device());
  Tensor x = embedding_(tokens);
  if (options_.padding_token)
    x = where(tokens.unsqueeze(2) == *options_.padding_token, x.detach(), x);
  for (Block& block : blocks_) x = block(x, positions, frequencies);
  return final_norm_(x);
}

Tensor Llama::head_weight() const { return head_.weight; }

}  // namespace lockstep

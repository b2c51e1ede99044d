#include "models/families/llama_class.hpp"

#include "models/decoders/llama_options.hpp"

namespace lockstep {
namespace {

using Scaling = RotaryScaling::Type;

/// In the older layout, which every version reads.
void describe_rotations(const LlamaOptions& options, ConfigFile& config) {
  config.set("rope_theta", options.rotary_base);
  const RotaryScaling& scaling = options.rotary_scaling;
  if (scaling.type == Scaling::none) return;
  ConfigFile rope;
  rope.set("rope_type", scaling.type == Scaling::linear ? "linear" : "llama3");
  rope.set("factor", scaling.factor);
  if (scaling.type == Scaling::llama3) {
    rope.set("low_freq_factor", scaling.low_frequency_factor);
    rope.set("high_freq_factor", scaling.high_frequency_factor);
    rope.set("original_max_position_embeddings", scaling.original_context);
  }
  config.set_section("rope_scaling", rope);
}

}  // namespace

std::shared_ptr<LanguageModel> make_llama_or_decoder(const ConfigFile& config,
                                                     const DecoderOptions& options) {
  if (const auto llama = llama_options(options)) return std::make_shared<Llama>(*llama);
  return make_decoder(config, options);
}

const LlamaOptions* describe_llama_class(const LanguageModel& model, ConfigFile& config) {
  const auto* llama = dynamic_cast<const Llama*>(&model);
  if (llama == nullptr) return nullptr;
  const LlamaOptions& options = llama->options();
  config.set("num_hidden_layers", options.layers);
  config.set("num_attention_heads", options.heads);
  config.set("num_key_value_heads", options.kv_heads);
  config.set("hidden_size", options.width);
  config.set("head_dim", options.head_width);
  config.set("intermediate_size", options.ff_width);
  config.set("max_position_embeddings", options.context);
  config.set("vocab_size", options.vocab);
  config.set("attention_dropout", options.dropout);
  config.set("tie_word_embeddings", options.tie_embeddings);
  config.set("hidden_act", "silu");
  config.set("pad_token_id", nullptr);
  if (options.padding_token) config.set("pad_token_id", *options.padding_token);
  if (options.norm == LlamaOptions::Norm::rms) config.set("rms_norm_eps", options.norm_eps);
  describe_rotations(options, config);
  return &options;
}

}  // namespace lockstep

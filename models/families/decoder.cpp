#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

using Scaling = RotaryScaling::Type;

/// Version 5 of transformers moved rope_theta and rope_scaling into rope_parameters.
void read_rotations(const ConfigFile& config, LlamaOptions& options) {
  const ConfigFile rope =
      config.section(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  rope.require(type_key, {"default", "linear", "llama3"});
  rope.require("partial_rotary_factor", {1.0});
  config.require("partial_rotary_factor", {1.0});
  config.require("rope_interleaved", {false});
  if (rope.has("full_attention")) rope.reject("full_attention", "all layers must rotate alike.");
  options.rotary_base = rope.number("rope_theta", config.number("rope_theta", 10000));

  const std::string type = rope.text(type_key, "default");
  if (type == "linear") options.rotary_scaling = {Scaling::linear, rope.number("factor")};
  if (type == "llama3") {
    options.rotary_scaling = {Scaling::llama3, rope.number("factor"),
                              rope.number("low_freq_factor"), rope.number("high_freq_factor"),
                              read_size(rope, "original_max_position_embeddings", options.context)};
  }
}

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

Family decoder_family(const std::string& type, const std::string& architecture,
                      decltype(Family::make) make, decltype(Family::describe) describe) {
  return {.type = type,
          .architecture = architecture,
          .prefix = "model.",
          .constants = {"rotary_emb.inv_freq"},
          .size_keys = {{&ModelShape::layers, "num_hidden_layers"},
                        {&ModelShape::heads, "num_attention_heads"},
                        {&ModelShape::kv_heads, "num_key_value_heads"},
                        {&ModelShape::width, "hidden_size"},
                        {&ModelShape::ff_width, "intermediate_size"},
                        {&ModelShape::context, "max_position_embeddings"},
                        {&ModelShape::vocab, "vocab_size"}},
          .make = make,
          .describe = describe};
}

LlamaOptions read_decoder(const ConfigFile& config, double dropout) {
  config.require("hidden_act", {"silu", "swish"});
  LlamaOptions options{.layers = read_layer_count(config, "num_hidden_layers"),
                       .heads = read_size(config, "num_attention_heads"),
                       .kv_heads = read_size(config, "num_key_value_heads", 0),
                       .width = read_size(config, "hidden_size"),
                       .head_width = read_size(config, "head_dim", 0),
                       .ff_width = read_size(config, "intermediate_size", 0),
                       .context = read_size(config, "max_position_embeddings", 2048),
                       .vocab = read_size(config, "vocab_size"),
                       .dropout = dropout,
                       .tie_embeddings = config.flag("tie_word_embeddings", false),
                       .norm_eps = config.number("rms_norm_eps", 1e-6)};
  if (config.has("pad_token_id")) {
    const int64_t token = config.integer("pad_token_id");
    options.padding_token = token < 0 ? token + options.vocab : token;
  }
  read_rotations(config, options);
  return options;
}

const LlamaOptions* describe_decoder(const LanguageModel& model, ConfigFile& config) {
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

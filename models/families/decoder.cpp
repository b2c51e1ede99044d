#include "models/families/decoder.hpp"

#include <algorithm>

#include "models/decoders/decoder.hpp"
#include "models/layers/construction.hpp"

namespace lockstep {
namespace {

constexpr const char* kLayers = "num_hidden_layers";
constexpr const char* kHeads = "num_attention_heads";
constexpr const char* kKeyHeads = "num_key_value_heads";
constexpr const char* kWidth = "hidden_size";
constexpr const char* kInnerWidth = "intermediate_size";

/// A family's defaults for these suit only its published sizes.
void fit_new_decoder(ConfigFile& config) {
  const int64_t width = read_size(config, kWidth);
  const int64_t heads = read_size(config, kHeads);
  check_heads("the model", heads, width);
  config.set("head_dim", width / heads);
  if (!config.has(kKeyHeads)) config.set(kKeyHeads, heads);
  if (!config.has(kInnerWidth)) config.set(kInnerWidth, gated_width(width));
}

layers::Activation read_activation(const ConfigFile& config, const char* key) {
  using enum layers::Activation;
  config.require(key,
                 {"silu", "swish", "gelu", "gelu_pytorch_tanh", "gelu_new", "gelu_fast", "relu"});
  const std::string name = config.text(key, "silu");
  if (name == "silu" || name == "swish") return silu;
  if (name == "relu") return relu;
  return name == "gelu" ? gelu : gelu_tanh;
}

SelfAttentionOptions read_attention(const ConfigFile& config, double dropout) {
  const int64_t heads = read_size(config, kHeads);
  const int64_t key_heads = read_size(config, kKeyHeads, heads);
  const int64_t width = read_size(config, kWidth);
  if (!config.has("head_dim")) check_heads("the model", heads, width);
  if (heads % key_heads != 0) {
    fail("the model's {} key-value heads do not divide its {} heads; use a divisor", key_heads,
         heads);
  }
  check_dropout("the model", dropout);
  return {.heads = heads,
          .kv_heads = key_heads,
          .head_width = read_size(config, "head_dim", width / heads),
          .dropout = dropout};
}

}  // namespace

Family decoder_family(Family family) {
  if (family.prefix.empty()) family.prefix = "model.";
  family.constants.emplace_back("rotary_emb.inv_freq");
  const decltype(family.size_keys) usual = {
      {&ModelShape::layers, kLayers},       {&ModelShape::heads, kHeads},
      {&ModelShape::kv_heads, kKeyHeads},   {&ModelShape::width, kWidth},
      {&ModelShape::ff_width, kInnerWidth}, {&ModelShape::context, "max_position_embeddings"},
      {&ModelShape::vocab, "vocab_size"}};
  for (const auto& size : usual) {
    const auto is_same_size = [&](const auto& own) { return own.first == size.first; };
    if (std::ranges::none_of(family.size_keys, is_same_size)) family.size_keys.push_back(size);
  }
  ConfigFile defaults = ConfigFile::parse(family.defaults, family.type);
  defaults.fill_from(ConfigFile::parse(R"({"max_position_embeddings": 2048})", family.type));
  family.defaults = defaults.dump();
  family.fit_new.insert(family.fit_new.begin(), fit_new_decoder);
  return family;
}

BlockOptions read_block(const ConfigFile& config, double dropout, const char* activation_key) {
  const double eps = config.number("rms_norm_eps", 1e-6);
  if (eps < 0) config.reject("rms_norm_eps", "cannot be negative.");
  return {.norm = {.eps = eps},
          .attention = read_attention(config, dropout),
          .feed_forward = {
              .width = read_size(config, kInnerWidth, gated_width(read_size(config, kWidth))),
              .activation = read_activation(config, activation_key)}};
}

void read_attention_bias(const ConfigFile& config, BlockOptions& block) {
  block.attention.input_bias = block.attention.output_bias = config.flag("attention_bias", false);
}

DecoderOptions read_decoder(const ConfigFile& config, BlockOptions block,
                            const RotaryConventions& conventions) {
  block.attention.rotary = read_rotary(config, block.attention.head_width, conventions);
  return stack_blocks(config, block);
}

DecoderOptions stack_blocks(const ConfigFile& config, const BlockOptions& block) {
  DecoderOptions options{.width = read_size(config, kWidth),
                         .vocab = read_size(config, "vocab_size"),
                         .context = read_context(config, block.attention.rotary),
                         .tie_embeddings = config.flag("tie_word_embeddings", false),
                         .blocks = std::vector(read_layer_count(config, kLayers), block)};
  if (config.has("pad_token_id")) {
    const int64_t token = config.integer("pad_token_id");
    options.padding_token = token < 0 ? token + options.vocab : token;
  }
  return options;
}

std::vector<bool> read_layer_types(const ConfigFile& config, const std::string& type,
                                   LayerRule rule) {
  const std::vector<std::string> types = config.texts("layer_types");
  std::vector<bool> is_type(read_layer_count(config, kLayers));
  if (config.has("layer_types") && types.size() != is_type.size()) {
    config.reject("layer_types",
                  fmt::format("must have one entry for each of the {} layers.", is_type.size()));
  }
  for (int64_t layer = 0; layer < std::ssize(is_type); ++layer) {
    is_type[layer] = types.empty() ? rule(layer) : types[layer] == type;
    if (types.empty() || is_type[layer] || types[layer] == "full_attention") continue;
    config.reject(
        "layer_types",
        fmt::format(
            "Lockstep computes only full_attention and {} in this family. Use another model.",
            type));
  }
  return is_type;
}

void read_windows(const ConfigFile& config, DecoderOptions& options, LayerRule slides) {
  const std::vector<bool> is_sliding = read_layer_types(config, "sliding_attention", slides);
  for (size_t layer = 0; layer < is_sliding.size(); ++layer) {
    if (is_sliding[layer])
      options.blocks[layer].attention.window = read_size(config, "sliding_window");
  }
}

void read_qwen_windows(const ConfigFile& config, DecoderOptions& options) {
  const bool is_used = config.flag("use_sliding_window", false);
  read_windows(config, options, [&](int64_t layer) {
    return is_used && config.has("sliding_window") && layer >= config.integer("max_window_layers");
  });
  const auto slides = [](const BlockOptions& block) { return block.attention.window > 0; };
  if (!is_used && std::ranges::any_of(options.blocks, slides)) {
    config.reject("layer_types", "use_sliding_window is off. Make the two agree.");
  }
}

void read_rotary_by_layer(const ConfigFile& config, DecoderOptions& options, double sliding_base) {
  const int64_t head_width = options.blocks.front().attention.head_width;
  const layers::RotaryOptions full = read_layer_rotary(config, head_width, false, sliding_base);
  const layers::RotaryOptions sliding = read_layer_rotary(config, head_width, true, sliding_base);
  for (BlockOptions& block : options.blocks)
    block.attention.rotary = block.attention.window > 0 ? sliding : full;
  options.context = read_context(config, full);
}

std::shared_ptr<LanguageModel> make_decoder(const ConfigFile& config,
                                            const DecoderOptions& options) {
  ConfigFile description = config.read_part();
  description.set("attention_dropout", options.blocks.front().attention.dropout);
  return std::make_shared<Decoder>(options, description);
}

}  // namespace lockstep

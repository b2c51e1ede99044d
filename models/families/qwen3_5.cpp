#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

layers::DeltaNetOptions read_delta_net(const ConfigFile& config) {
  config.require("hidden_act", {"silu", "swish"});
  const layers::DeltaNetOptions options{.key_heads = read_size(config, "linear_num_key_heads"),
                                        .value_heads = read_size(config, "linear_num_value_heads"),
                                        .key_width = read_size(config, "linear_key_head_dim"),
                                        .value_width = read_size(config, "linear_value_head_dim"),
                                        .taps = read_size(config, "linear_conv_kernel_dim")};
  if (options.value_heads % options.key_heads != 0) {
    config.reject("linear_num_key_heads", "must divide linear_num_value_heads.");
  }
  return options;
}

std::shared_ptr<LanguageModel> make_qwen3_5_text(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  read_attention_bias(config, block);
  block.norm.type = NormOptions::Type::rms_plus_one;
  block.attention.normed = SelfAttentionOptions::Normed::each_head;
  block.attention.is_gated = true;
  DecoderOptions options = read_decoder(config, block, {.share_key = "partial_rotary_factor"});
  const layers::DeltaNetOptions delta_net = read_delta_net(config);
  const int64_t period = read_size(config, "full_attention_interval");
  const std::vector<bool> is_linear = read_layer_types(
      config, "linear_attention", [&](int64_t layer) { return (layer + 1) % period != 0; });
  for (size_t layer = 0; layer < is_linear.size(); ++layer) {
    if (is_linear[layer]) options.blocks[layer].delta_net = delta_net;
  }
  return make_decoder(config, options);
}

void fit_new_qwen3_5(ConfigFile& config) {
  config.set("linear_num_key_heads", config.integer("num_key_value_heads"));
  config.set("linear_num_value_heads", config.integer("num_attention_heads"));
  config.set("linear_key_head_dim", config.integer("head_dim"));
  config.set("linear_value_head_dim", config.integer("head_dim"));
}

const RegisterFamily qwen3_5_text_family(decoder_family({
    .type = "qwen3_5_text",
    .architecture = "Qwen3_5ForCausalLM",
    .defaults = R"({"num_key_value_heads": 4, "head_dim": 256, "partial_rotary_factor": 0.25,
        "full_attention_interval": 4, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4,
        "attn_output_gate": null, "max_position_embeddings": 32768})",
    .wrapper = Wrapper{.type = "qwen3_5",
                       .other_weights = {"model.visual.", "mtp."},
                       .module_prefix = "model."},
    .summary = "The gated delta rule in most layers, and gated attention in the others",
    .make = make_qwen3_5_text,
    .fit_new = {fit_new_qwen3_5},
}));

}  // namespace
}  // namespace lockstep

#include <cmath>

#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

/// All but the windows and the rotations.
DecoderOptions read_gemma(const ConfigFile& config, BlockOptions block) {
  read_attention_bias(config, block);
  block.norm.type = NormOptions::Type::rms_plus_one;
  block.wiring = BlockOptions::Wiring::norm_both;
  block.attention.scale = 1 / std::sqrt(read_positive(config, "query_pre_attn_scalar"));
  DecoderOptions options = stack_blocks(config, block);
  options.embedding_scale = std::sqrt(static_cast<double>(options.width));
  options.logit_softcap = read_bound(config, "final_logit_softcapping");
  return options;
}

std::shared_ptr<LanguageModel> make_gemma2(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout, "hidden_activation");
  block.attention.softcap = read_bound(config, "attn_logit_softcapping");
  block.attention.rotary = read_rotary(config, block.attention.head_width);
  DecoderOptions options = read_gemma(config, block);
  read_windows(config, options, [](int64_t layer) { return layer % 2 == 0; });
  return make_decoder(config, options);
}

// transformers applies no attn_logit_softcapping in this family.
std::shared_ptr<LanguageModel> make_gemma3_text(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout, "hidden_activation");
  block.attention.normed = SelfAttentionOptions::Normed::each_head;
  DecoderOptions options = read_gemma(config, block);
  const int64_t period = read_size(config, "sliding_window_pattern");
  read_windows(config, options, [&](int64_t layer) { return (layer + 1) % period != 0; });
  read_rotary_by_layer(config, options, read_positive(config, "rope_local_base_freq"));
  return make_decoder(config, options);
}

void fit_new_gemma(ConfigFile& config) {
  config.set("query_pre_attn_scalar", config.integer("head_dim"));
}

const RegisterFamily gemma2_family(decoder_family({
    .type = "gemma2",
    .architecture = "Gemma2ForCausalLM",
    .defaults = R"({"num_key_value_heads": 4, "head_dim": 256, "pad_token_id": 0,
        "tie_word_embeddings": true, "hidden_activation": "gelu_pytorch_tanh", "hidden_act": null,
        "query_pre_attn_scalar": 256, "sliding_window": 4096, "max_position_embeddings": 8192,
        "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0})",
    .summary = "Norms around each layer, soft caps, a window in every other layer",
    .make = make_gemma2,
    .fit_new = {fit_new_gemma},
}));

const RegisterFamily gemma3_text_family(decoder_family({
    .type = "gemma3_text",
    .architecture = "Gemma3ForCausalLM",
    .defaults = R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
        "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "pad_token_id": 0, "tie_word_embeddings": true,
        "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "sliding_window_pattern": 6, "max_position_embeddings": 131072,
        "rope_theta": 1000000.0, "rope_local_base_freq": 10000.0})",
    .wrapper = Wrapper{.type = "gemma3",
                       .ties_embeddings = true,
                       .other_weights = {"vision_tower.", "multi_modal_projector.",
                                         "model.vision_tower.", "model.multi_modal_projector."},
                       .module_prefix = "model.language_model."},
    .summary = "Norms around each layer and on each head; windows with rotations of their own",
    .make = make_gemma3_text,
    .fit_new = {fit_new_gemma},
}));

}  // namespace
}  // namespace lockstep

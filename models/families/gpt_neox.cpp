#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_gpt_neox(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  read_attention_bias(config, block);
  block.norm = {NormOptions::Type::layer, read_positive(config, "layer_norm_eps")};
  if (config.flag("use_parallel_residual", true)) block.wiring = BlockOptions::Wiring::parallel;
  SelfAttentionOptions& attention = block.attention;
  if (attention.kv_heads != attention.heads)
    config.reject("num_key_value_heads", "gpt_neox has no grouped queries. Leave it out.");
  attention.inputs = SelfAttentionOptions::Inputs::fused_by_head;
  attention.name = "attention";
  attention.fused_name = "query_key_value";
  attention.output_name = "dense";
  block.feed_forward = {.up_name = "dense_h_to_4h",
                        .down_name = "dense_4h_to_h",
                        .width = block.feed_forward.width,
                        .gate = FeedForwardOptions::Gate::none,
                        .activation = block.feed_forward.activation,
                        .bias = true};
  DecoderOptions options =
      read_decoder(config, block, {.base_key = "rotary_emb_base", .share_key = "rotary_pct"});
  options.embedding_name = "embed_in";
  options.norm_name = "final_layer_norm";
  options.head_name = "embed_out";
  options.padding_token.reset();
  return make_decoder(config, options);
}

const RegisterFamily gpt_neox_family(decoder_family({
    .type = "gpt_neox",
    .architecture = "GPTNeoXForCausalLM",
    .prefix = "gpt_neox.",
    .head = "embed_out",
    .constants = {".attention.bias", ".attention.masked_bias"},
    .defaults = R"({"hidden_act": "gelu", "attention_bias": true, "layer_norm_eps": 1e-5,
                    "rotary_pct": 0.25, "rope_theta": null, "partial_rotary_factor": null})",
    .summary = "Pythia: layer norms, parallel layers, partial rotations",
    .checked_on = "EleutherAI/pythia-70m",
    .make = make_gpt_neox,
}));

}  // namespace
}  // namespace lockstep

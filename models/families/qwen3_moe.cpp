#include "models/families/mixture_keys.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_qwen3_moe(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  read_attention_bias(config, block);
  block.attention.normed = SelfAttentionOptions::Normed::each_head;
  if (config.flag("use_sliding_window", false))
    block.attention.window = read_size(config, "sliding_window", 0);
  layers::MixtureOptions mixture = read_mixture(config, block.feed_forward, 128);
  mixture.expert.width = read_size(config, "moe_intermediate_size");
  mixture.normalizes = config.flag("norm_topk_prob", false);

  DecoderOptions options = read_decoder(config, block);
  const std::vector<double> listed = config.numbers("mlp_only_layers");
  const std::set<double> dense(listed.begin(), listed.end());
  const int64_t period = read_size(config, "decoder_sparse_step", 1);
  for (int64_t layer = period - 1; layer < std::ssize(options.blocks); layer += period) {
    if (!dense.contains(static_cast<double>(layer))) options.blocks[layer].mixture = mixture;
  }
  options.balancing_weight = read_balancing_weight(config);
  return make_decoder(config, options);
}

void fit_new_qwen3_moe(ConfigFile& config) {
  config.set("moe_intermediate_size", config.integer("intermediate_size"));
}

const RegisterFamily qwen3_moe_family(decoder_family({
    .type = "qwen3_moe",
    .architecture = "Qwen3MoeForCausalLM",
    .defaults = R"({"num_key_value_heads": 4, "moe_intermediate_size": 768,
                    "num_experts_per_tok": 8, "router_aux_loss_coef": 0.001, "sliding_window": 4096,
                    "max_window_layers": null, "max_position_embeddings": 32768})",
    .summary = "As qwen3, with a mixture of experts in some or all layers",
    .make = make_qwen3_moe,
    .fit_new = {fit_new_mixture, fit_new_qwen3_moe},
}));

}  // namespace
}  // namespace lockstep

#include "models/families/mixture_keys.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_olmoe(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  read_attention_bias(config, block);
  block.attention.normed = SelfAttentionOptions::Normed::all_heads;
  block.attention.clip = read_bound(config, "clip_qkv");
  layers::MixtureOptions& mixture =
      block.mixture.emplace(read_mixture(config, block.feed_forward, 64));
  mixture.normalizes = config.flag("norm_topk_prob", false);
  DecoderOptions options = read_decoder(config, block);
  options.balancing_weight = read_balancing_weight(config);
  return make_decoder(config, options);
}

const RegisterFamily olmoe_family(decoder_family({
    .type = "olmoe",
    .architecture = "OlmoeForCausalLM",
    .defaults = R"({"rms_norm_eps": 1e-5, "pad_token_id": 1, "num_experts_per_tok": 8,
                    "router_aux_loss_coef": 0.01, "max_position_embeddings": 4096})",
    .summary = "A mixture of experts; norms on all queries and keys",
    .make = make_olmoe,
    .fit_new = {fit_new_mixture},
}));

}  // namespace
}  // namespace lockstep

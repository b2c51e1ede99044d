#include "models/families/mixture_keys.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_mixtral(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  block.attention.window = read_size(config, "sliding_window", 0);
  const FeedForwardOptions expert{.name = "block_sparse_moe",
                                  .gate_name = "w1",
                                  .up_name = "w3",
                                  .down_name = "w2",
                                  .width = block.feed_forward.width,
                                  .activation = block.feed_forward.activation};
  layers::MixtureOptions& mixture = block.mixture.emplace(read_mixture(config, expert, 8));
  mixture.normalizes = true;
  mixture.jitter = config.number("router_jitter_noise", 0);
  if (mixture.jitter < 0) config.reject("router_jitter_noise", "cannot be negative.");
  DecoderOptions options = read_decoder(config, block);
  options.balancing_weight = read_balancing_weight(config);
  return make_decoder(config, options);
}

const RegisterFamily mixtral_family(decoder_family({
    .type = "mixtral",
    .architecture = "MixtralForCausalLM",
    .defaults = R"({"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1000000.0,
                    "num_experts_per_tok": 2, "router_aux_loss_coef": 0.001,
                    "max_position_embeddings": 131072})",
    .summary = "A mixture of experts; an optional window",
    .make = make_mixtral,
    .fit_new = {fit_new_mixture},
}));

}  // namespace
}  // namespace lockstep

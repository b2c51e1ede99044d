#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_phi3(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  block.attention.inputs = SelfAttentionOptions::Inputs::fused;
  block.attention.window = read_size(config, "sliding_window", 0);
  block.feed_forward.gate = FeedForwardOptions::Gate::fused;
  block.feed_forward.up_name = "gate_up_proj";
  return make_decoder(
      config, read_decoder(config, block,
                           {.share_key = "partial_rotary_factor", .yarn_is_longrope = true}));
}

void fit_new_phi3(ConfigFile& config) {
  config.set("original_max_position_embeddings", config.integer("max_position_embeddings", 4096));
}

const RegisterFamily phi3_family(decoder_family({
    .type = "phi3",
    .architecture = "Phi3ForCausalLM",
    .defaults = R"({"rms_norm_eps": 1e-5, "pad_token_id": 32000, "max_position_embeddings": 4096,
                    "original_max_position_embeddings": 4096})",
    .summary = "Phi-3 and Phi-4: fused layers, partial rotations, an optional window",
    .make = make_phi3,
    .fit_new = {fit_new_phi3},
}));

}  // namespace
}  // namespace lockstep

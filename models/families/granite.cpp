#include <algorithm>
#include <cmath>

#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_with_multipliers(const ConfigFile& config, BlockOptions block) {
  read_attention_bias(config, block);
  block.attention.scale = read_positive(config, "attention_multiplier", 1);
  block.branch_scale = config.number("residual_multiplier", 1);
  DecoderOptions options = stack_blocks(config, block);
  options.embedding_scale = config.number("embedding_multiplier", 1);
  options.logit_scale = 1 / read_positive(config, "logits_scaling", 1);
  return make_decoder(config, options);
}

std::shared_ptr<LanguageModel> make_granite(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  block.attention.rotary = read_rotary(config, block.attention.head_width);
  block.feed_forward.bias = config.flag("mlp_bias", false);
  return make_with_multipliers(config, block);
}

std::shared_ptr<LanguageModel> make_granitemoehybrid(const ConfigFile& config, double dropout) {
  const std::vector<std::string> types = config.texts("layer_types");
  const auto attends = [](const std::string& type) {
    return type == "attention" || type == "full_attention";
  };
  if (types.empty() || !std::ranges::all_of(types, attends)) {
    config.reject(
        "layer_types",
        "Lockstep computes no Mamba layers. Use a Granite whose layers are all attention.");
  }
  config.require("num_local_experts", {int64_t{0}});
  BlockOptions block = read_block(config, dropout);
  const layers::RotaryOptions rotary = read_rotary(config, block.attention.head_width);
  if (config.text("position_embedding_type", "") == "rope") block.attention.rotary = rotary;
  block.feed_forward = {.name = "shared_mlp",
                        .up_name = "input_linear",
                        .down_name = "output_linear",
                        .width = read_size(config, "shared_intermediate_size"),
                        .gate = FeedForwardOptions::Gate::fused,
                        .activation = block.feed_forward.activation};
  return make_with_multipliers(config, block);
}

void fit_new_granite(ConfigFile& config) {
  config.set("attention_multiplier", 1 / std::sqrt(config.number("head_dim")));
}

void fit_new_hybrid(ConfigFile& config) {
  config.set("layer_types",
             std::vector<std::string>(read_layer_count(config, "num_hidden_layers"), "attention"));
  config.set("num_local_experts", int64_t{0});
  config.set("mamba_n_heads", int64_t{1});  // transformers checks it even without Mamba layers
  config.set("position_embedding_type", "rope");
  if (config.has("shared_intermediate_size")) return;
  config.set("shared_intermediate_size", config.integer("intermediate_size"));
}

const RegisterFamily granite_family(decoder_family({
    .type = "granite",
    .architecture = "GraniteForCausalLM",
    .summary = "Multipliers on the embedding, scores, branches and logits",
    .make = make_granite,
    .fit_new = {fit_new_granite},
}));

const RegisterFamily granitemoehybrid_family(decoder_family({
    .type = "granitemoehybrid",
    .architecture = "GraniteMoeHybridForCausalLM",
    .size_keys = {{&ModelShape::ff_width, "shared_intermediate_size"}},
    .defaults = R"({"num_local_experts": 8, "shared_intermediate_size": 1024,
        "num_experts_per_tok": null, "router_aux_loss_coef": null, "normalization_function": null,
        "time_step_limit": null, "time_step_min": null, "time_step_max": null})",
    .summary = "Granite 4 without Mamba layers and experts",
    .checked_on = "ibm-granite/granite-4.0-350m",
    .make = make_granitemoehybrid,
    .fit_new = {fit_new_granite, fit_new_hybrid},
}));

}  // namespace
}  // namespace lockstep

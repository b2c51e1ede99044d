#include "lockstep/models/gpt2.hpp"

#include "models/families/family.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_gpt2(const ConfigFile& config, double dropout) {
  config.require("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  config.require("scale_attn_weights", {true});
  config.require("scale_attn_by_inverse_layer_idx", {false});
  config.require("add_cross_attention", {false});
  config.require("tie_word_embeddings", {true});
  return std::make_shared<GPT2>(GPT2Options{.layers = read_layer_count(config, "n_layer"),
                                            .heads = read_size(config, "n_head"),
                                            .width = read_size(config, "n_embd"),
                                            .ff_width = read_size(config, "n_inner", 0),
                                            .context = read_size(config, "n_positions", 1024),
                                            .vocab = read_size(config, "vocab_size"),
                                            .dropout = dropout,
                                            .norm_eps = config.number("layer_norm_epsilon", 1e-5)});
}

bool describe_gpt2(const LanguageModel& model, ConfigFile& config) {
  const auto* gpt2 = dynamic_cast<const GPT2*>(&model);
  if (gpt2 == nullptr) return false;
  const GPT2Options& options = gpt2->options();
  config.set("n_layer", options.layers);
  config.set("n_head", options.heads);
  config.set("n_embd", options.width);
  config.set("n_inner", options.ff_width);
  config.set("n_positions", options.context);
  config.set("vocab_size", options.vocab);
  config.set("layer_norm_epsilon", options.norm_eps);
  config.set("activation_function", "gelu_new");
  config.set("tie_word_embeddings", true);
  for (const char* key : {"attn_pdrop", "embd_pdrop", "resid_pdrop"})
    config.set(key, options.dropout);
  return true;
}

const RegisterFamily gpt2_family({
    .type = "gpt2",
    .architecture = "GPT2LMHeadModel",
    .prefix = "transformer.",
    .stores_linears_transposed = true,
    .constants = {".attn.bias", ".attn.masked_bias"},
    .size_keys = {{&ModelShape::layers, "n_layer"},
                  {&ModelShape::heads, "n_head"},
                  {&ModelShape::width, "n_embd"},
                  {&ModelShape::ff_width, "n_inner"},
                  {&ModelShape::context, "n_positions"},
                  {&ModelShape::vocab, "vocab_size"}},
    .summary = "Learned positions, layer norms, tied embeddings",
    .checked_on = "openai-community/gpt2",
    .make = make_gpt2,
    .describe = describe_gpt2,
});

}  // namespace
}  // namespace lockstep

#include "models/families/llama_class.hpp"

namespace lockstep {
namespace {

constexpr double kNormEps = 1e-5;
constexpr auto kNorm = LlamaOptions::Norm::layer_without_weights;

std::shared_ptr<LanguageModel> make_olmo(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  read_attention_bias(config, block);
  block.norm = {NormOptions::Type::layer_without_weights, kNormEps};
  block.attention.clip = read_bound(config, "clip_qkv");
  return make_llama_or_decoder(config, read_decoder(config, block));
}

bool describe_olmo(const LanguageModel& model, ConfigFile& config) {
  const LlamaOptions* options = describe_llama_class(model, config);
  if (options == nullptr) return false;
  config.set("attention_bias", options->qkv_bias);
  if (options->clip_qkv > 0) config.set("clip_qkv", options->clip_qkv);
  return options->norm == kNorm && options->norm_eps == kNormEps && !options->ff_bias &&
         options->qkv_bias == options->attention_output_bias;
}

const RegisterFamily olmo_family(decoder_family({
    .type = "olmo",
    .architecture = "OlmoForCausalLM",
    .defaults = R"({"pad_token_id": 1})",
    .summary = "Layer norms without weights; a bound on queries, keys and values",
    .make = make_olmo,
    .describe = describe_olmo,
}));

}  // namespace
}  // namespace lockstep

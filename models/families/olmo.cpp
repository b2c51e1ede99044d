// Llama with layer norms that have no weights, and an optional bound on queries, keys and values.
#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

constexpr double kNormEps = 1e-5;
constexpr auto kNorm = LlamaOptions::Norm::layer_without_weights;

std::shared_ptr<LanguageModel> make_olmo(const ConfigFile& config, double dropout) {
  LlamaOptions options = read_decoder(config, dropout);
  options.norm = kNorm;
  options.norm_eps = kNormEps;
  options.qkv_bias = options.attention_output_bias = config.flag("attention_bias", false);
  options.clip_qkv = config.number("clip_qkv", 0);
  if (config.has("clip_qkv") && options.clip_qkv <= 0)
    config.reject("clip_qkv", "must be above 0, or null.");
  if (!options.padding_token && !config.is_null("pad_token_id")) options.padding_token = 1;
  return std::make_shared<Llama>(options);
}

bool describe_olmo(const LanguageModel& model, ConfigFile& config) {
  const LlamaOptions* options = describe_decoder(model, config);
  if (options == nullptr) return false;
  config.set("attention_bias", options->qkv_bias);
  if (options->clip_qkv > 0) config.set("clip_qkv", options->clip_qkv);
  return options->norm == kNorm && options->norm_eps == kNormEps && !options->ff_bias &&
         options->qkv_bias == options->attention_output_bias;
}

const RegisterFamily olmo_family(decoder_family("olmo", "OlmoForCausalLM", make_olmo,
                                                describe_olmo));

}  // namespace
}  // namespace lockstep

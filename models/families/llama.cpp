#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_llama(const ConfigFile& config, double dropout) {
  LlamaOptions options = read_decoder(config, dropout);
  options.qkv_bias = options.attention_output_bias = config.flag("attention_bias", false);
  options.ff_bias = config.flag("mlp_bias", false);
  return std::make_shared<Llama>(options);
}

bool describe_llama(const LanguageModel& model, ConfigFile& config) {
  const LlamaOptions* options = describe_decoder(model, config);
  if (options == nullptr) return false;
  config.set("attention_bias", options->qkv_bias);
  config.set("mlp_bias", options->ff_bias);
  return options->norm == LlamaOptions::Norm::rms && options->clip_qkv == 0 &&
         options->qkv_bias == options->attention_output_bias;
}

const RegisterFamily llama_family(decoder_family("llama", "LlamaForCausalLM", make_llama,
                                                 describe_llama));

}  // namespace
}  // namespace lockstep

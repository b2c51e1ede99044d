#include "models/families/llama_class.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_llama(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  read_attention_bias(config, block);
  block.feed_forward.bias = config.flag("mlp_bias", false);
  return make_llama_or_decoder(config, read_decoder(config, block));
}

bool describe_llama(const LanguageModel& model, ConfigFile& config) {
  const LlamaOptions* options = describe_llama_class(model, config);
  if (options == nullptr) return false;
  config.set("attention_bias", options->qkv_bias);
  config.set("mlp_bias", options->ff_bias);
  return options->norm == LlamaOptions::Norm::rms && options->clip_qkv == 0 &&
         options->qkv_bias == options->attention_output_bias;
}

const RegisterFamily llama_family(decoder_family({
    .type = "llama",
    .architecture = "LlamaForCausalLM",
    .summary = "Llama 2 and 3, SmolLM2 and models like them",
    .checked_on = "HuggingFaceTB/SmolLM2-135M-Instruct",
    .make = make_llama,
    .describe = describe_llama,
}));

}  // namespace
}  // namespace lockstep

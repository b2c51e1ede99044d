// Llama with biases on the queries, keys and values alone.
#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_qwen2(const ConfigFile& config, double dropout) {
  config.require("use_sliding_window", {false});
  for (const std::string& type : config.texts("layer_types")) {
    if (type == "full_attention") continue;
    config.reject("layer_types", "Lockstep computes only full_attention. Use another model.");
  }
  LlamaOptions options = read_decoder(config, dropout);
  options.qkv_bias = true;
  return std::make_shared<Llama>(options);
}

bool describe_qwen2(const LanguageModel& model, ConfigFile& config) {
  const LlamaOptions* options = describe_decoder(model, config);
  return options != nullptr && options->norm == LlamaOptions::Norm::rms && options->clip_qkv == 0 &&
         options->qkv_bias && !options->attention_output_bias && !options->ff_bias;
}

const RegisterFamily qwen2_family(decoder_family("qwen2", "Qwen2ForCausalLM", make_qwen2,
                                                 describe_qwen2));

}  // namespace
}  // namespace lockstep

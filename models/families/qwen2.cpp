#include "models/families/llama_class.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_qwen2(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  block.attention.input_bias = true;
  DecoderOptions options = read_decoder(config, block);
  read_qwen_windows(config, options);
  return make_llama_or_decoder(config, options);
}

bool describe_qwen2(const LanguageModel& model, ConfigFile& config) {
  const LlamaOptions* options = describe_llama_class(model, config);
  return options != nullptr && options->norm == LlamaOptions::Norm::rms && options->clip_qkv == 0 &&
         options->qkv_bias && !options->attention_output_bias && !options->ff_bias;
}

const RegisterFamily qwen2_family(decoder_family({
    .type = "qwen2",
    .architecture = "Qwen2ForCausalLM",
    .defaults = R"({"sliding_window": 4096, "max_window_layers": 28})",
    .summary = "Biases on queries, keys and values; optional windows",
    .make = make_qwen2,
    .describe = describe_qwen2,
}));

}  // namespace
}  // namespace lockstep

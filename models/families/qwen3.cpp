#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_qwen3(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  read_attention_bias(config, block);
  block.attention.normed = SelfAttentionOptions::Normed::each_head;
  DecoderOptions options = read_decoder(config, block);
  read_qwen_windows(config, options);
  return make_decoder(config, options);
}

const RegisterFamily qwen3_family(decoder_family({
    .type = "qwen3",
    .architecture = "Qwen3ForCausalLM",
    .defaults = R"({"num_key_value_heads": 32, "head_dim": 128, "sliding_window": 4096,
                    "max_window_layers": 28, "max_position_embeddings": 32768})",
    .summary = "Norms on each head of queries and keys; optional windows",
    .make = make_qwen3,
}));

}  // namespace
}  // namespace lockstep

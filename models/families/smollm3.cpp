#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

/// Despite the key's name, a 1 in no_rope_layers means that the layer rotates.
std::vector<double> read_rotating_layers(const ConfigFile& config, int64_t layers) {
  std::vector<double> rotates = config.numbers("no_rope_layers");
  const int64_t period = read_size(config, "no_rope_layer_interval");
  for (int64_t layer = 0; !config.has("no_rope_layers") && layer < layers; ++layer) {
    rotates.push_back((layer + 1) % period == 0 ? 0 : 1);
  }
  if (std::ssize(rotates) < layers)
    config.reject("no_rope_layers", "needs an entry for each layer.");
  return rotates;
}

std::shared_ptr<LanguageModel> make_smollm3(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  read_attention_bias(config, block);
  block.feed_forward.bias = config.flag("mlp_bias", false);
  DecoderOptions options = read_decoder(config, block);
  const std::vector<double> rotates = read_rotating_layers(config, std::ssize(options.blocks));
  for (size_t layer = 0; layer < options.blocks.size(); ++layer) {
    if (rotates[layer] == 0) options.blocks[layer].attention.rotary = {};
  }
  const bool has_window = config.flag("use_sliding_window", false) && config.has("sliding_window");
  read_windows(config, options, [&](int64_t layer) { return has_window && rotates[layer] == 0; });
  return make_decoder(config, options);
}

const RegisterFamily smollm3_family(decoder_family({
    .type = "smollm3",
    .architecture = "SmolLM3ForCausalLM",
    .defaults = R"({"num_key_value_heads": 4, "rope_theta": 2000000.0, "pad_token_id": 128004,
                    "tie_word_embeddings": true, "no_rope_layer_interval": 4,
                    "max_window_layers": null, "max_position_embeddings": 32768})",
    .summary = "Some layers without rotations",
    .make = make_smollm3,
}));

}  // namespace
}  // namespace lockstep

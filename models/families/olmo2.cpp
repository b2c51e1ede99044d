#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

BlockOptions read_olmo2_block(const ConfigFile& config, double dropout) {
  BlockOptions block = read_block(config, dropout);
  read_attention_bias(config, block);
  block.wiring = BlockOptions::Wiring::norm_after;
  block.attention.normed = SelfAttentionOptions::Normed::all_heads;
  return block;
}

std::shared_ptr<LanguageModel> make_olmo2(const ConfigFile& config, double dropout) {
  return make_decoder(config, read_decoder(config, read_olmo2_block(config, dropout)));
}

std::shared_ptr<LanguageModel> make_olmo3(const ConfigFile& config, double dropout) {
  constexpr double kSlidingBase = 500'000;
  DecoderOptions options = stack_blocks(config, read_olmo2_block(config, dropout));
  read_windows(config, options, [](int64_t layer) { return (layer + 1) % 4 != 0; });
  read_rotary_by_layer(config, options, kSlidingBase);
  return make_decoder(config, options);
}

const RegisterFamily olmo2_family(decoder_family({
    .type = "olmo2",
    .architecture = "Olmo2ForCausalLM",
    .defaults = R"({"rms_norm_eps": 1e-5, "pad_token_id": 1})",
    .summary = "Norms after each layer, and on all queries and keys",
    .make = make_olmo2,
}));

const RegisterFamily olmo3_family(decoder_family({
    .type = "olmo3",
    .architecture = "Olmo3ForCausalLM",
    .defaults = R"({"rms_norm_eps": 1e-5, "pad_token_id": 1, "sliding_window": 4096,
                    "rope_theta": 500000.0})",
    .summary = "As olmo2; windows with rotations of their own",
    .make = make_olmo3,
}));

}  // namespace
}  // namespace lockstep

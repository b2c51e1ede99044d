#include "models/families/decoder.hpp"

namespace lockstep {
namespace {

std::shared_ptr<LanguageModel> make_mistral(const ConfigFile& config, double dropout) {
  DecoderOptions options = read_decoder(config, read_block(config, dropout));
  read_windows(config, options, [&](int64_t) { return config.has("sliding_window"); });
  return make_decoder(config, options);
}

constexpr const char* kMistralDefaults =
    R"({"num_key_value_heads": 8, "sliding_window": 4096, "max_position_embeddings": 131072})";

const RegisterFamily mistral_family(decoder_family({
    .type = "mistral",
    .architecture = "MistralForCausalLM",
    .defaults = kMistralDefaults,
    .summary = "A window",
    .make = make_mistral,
}));

const RegisterFamily ministral_family(decoder_family({
    .type = "ministral",
    .architecture = "MinistralForCausalLM",
    .defaults = kMistralDefaults,
    .summary = "A window in some layers",
    .make = make_mistral,
}));

}  // namespace
}  // namespace lockstep

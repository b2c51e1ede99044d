#include "models/gguf/translation.hpp"

#include "lockstep/models/gpt2.hpp"
#include "models/decoders/decoder.hpp"
#include "models/decoders/llama_options.hpp"
#include "models/families/family.hpp"
#include "runtime/fail.hpp"

namespace lockstep::gguf {
namespace {

Translation translate_gpt2(const GPT2Options& options) {
  Translation result{"gpt2"};
  result.keys.count("gpt2.block_count", options.layers);
  result.keys.count("gpt2.context_length", options.context);
  result.keys.count("gpt2.embedding_length", options.width);
  result.keys.count("gpt2.feed_forward_length", options.ff_width);
  result.keys.count("gpt2.attention.head_count", options.heads);
  result.keys.number("gpt2.attention.layer_norm_epsilon", options.norm_eps);
  result.tensors = {
      {"token_embd.weight", {"wte.weight"}},
      {.name = "position_embd.weight", .sources = {"wpe.weight"}, .stays_fp32 = true}};
  const auto add_module = [&](const std::string& name, const std::string& source) {
    for (const char* part : {".weight", ".bias"})
      result.tensors.push_back({name + part, {source + part}});
  };
  for (int64_t layer = 0; layer < options.layers; ++layer) {
    for (const auto& [name, source] : {std::pair{"attn_norm", "ln_1"},
                                       {"attn_qkv", "attn.c_attn"},
                                       {"attn_output", "attn.c_proj"},
                                       {"ffn_norm", "ln_2"},
                                       {"ffn_up", "mlp.c_fc"},
                                       {"ffn_down", "mlp.c_proj"}}) {
      add_module(fmt::format("blk.{}.{}", layer, name), fmt::format("h.{}.{}", layer, source));
    }
  }
  add_module("output_norm", "ln_f");
  return result;
}

}  // namespace

Translation translate(const LanguageModel& model) {
  if (const auto* gpt2 = dynamic_cast<const GPT2*>(&model)) return translate_gpt2(gpt2->options());
  const std::string family = config_of(model).text("model_type");
  const auto* llama = dynamic_cast<const Llama*>(&model);
  const auto* decoder = dynamic_cast<const Decoder*>(&model);
  if (llama == nullptr && decoder == nullptr)
    fail<InputError>("GGUF cannot hold the family {}. Export to a folder instead.", family);
  const DecoderOptions options =
      llama != nullptr ? decoder_options(llama->options()) : decoder->options();
  const Architecture& architecture = architecture_for(family, options);
  Translation result{.architecture = architecture.name,
                     .tensors = map_decoder(architecture, options, model.named_parameters())};
  describe_decoder(architecture, options, result);
  return result;
}

}  // namespace lockstep::gguf

#include "models/gguf/architectures.hpp"

#include <algorithm>

#include "runtime/fail.hpp"

namespace lockstep::gguf {
namespace {

using enum Architecture::Trait;
using layers::BlockOptions;
using layers::RotaryOptions;

constexpr uint32_t kAsLlama = kPairsNeighbours | kInputBiases | kAllBiases | kAnyHeadWidth;
constexpr uint32_t kLlama = kAsLlama | kLlama3Rotations | kNormalizesShares;
constexpr uint32_t kGranite = kAsLlama | kLlama3Rotations | kMultipliers;

constexpr Architecture kArchitectures[] = {
    {.family = "gemma2",
     .name = "gemma2",
     .traits = kAnyHeadWidth | kGelu | kHasNoHead | kScalesSliding,
     .window_period = 2,
     .layers_of_27b = 46},
    {.family = "gemma3_text",
     .name = "gemma3",
     .traits = kAnyHeadWidth | kGelu | kSlidingBase,
     .window_period = 6,
     .layers_of_27b = 62},
    {"gpt_neox", "gptneox", kInputBiases | kAllBiases | kGelu | kNeedsHead},
    {"granite", "granite", kGranite},
    {"granitemoehybrid", "granite", kGranite},
    {"llama", "llama", kLlama},
    {"ministral", "llama", kLlama},
    {"mistral", "llama", kLlama},
    {"mixtral", "llama", kLlama},
    {"olmo", "olmo", kPairsNeighbours | kClips},
    {"olmo2", "olmo2", kNeedsHead},
    {.family = "olmo3", .name = "olmo2", .traits = kNeedsHead, .window_period = 4},
    {"olmoe", "olmoe", kNeedsHead | kNoGroups},
    {"phi3", "phi3", kLongRotations | kFusedFeedForward},
    {"qwen2", "qwen2", kInputBiases},
    {"qwen3", "qwen3", kAnyHeadWidth},
    {"qwen3_5_text", "qwen35", kAnyHeadWidth},
    {"qwen3_moe", "qwen3moe", kAnyHeadWidth | kNormalizesShares},
    {.family = "smollm3",
     .name = "smollm3",
     .traits = kPairsNeighbours | kAnyHeadWidth,
     .plain_period = 4},
};

bool is_last_of(int64_t period, int64_t layer) { return period > 0 && (layer + 1) % period == 0; }

// These name the first thing that the architecture lacks, or nothing.

const char* unsupported_scaling(const Architecture& architecture, const RotaryOptions& rotary) {
  using enum RotaryOptions::Scaling;
  if (rotary.scaling == llama3 && !architecture.has(kLlama3Rotations))
    return "the rope_type llama3";
  if (rotary.scaling == longrope && !architecture.has(kLongRotations))
    return "the rope_type longrope";
  if (rotary.scaling == yarn &&
      (!rotary.rounds_ramp || rotary.few_turns != 1 || rotary.many_turns != 32))
    return "yarn with its own beta_fast, beta_slow or truncate";
  return nullptr;
}

const char* unsupported_rotations(const Architecture& architecture, const DecoderOptions& options,
                                  int64_t layer) {
  const layers::SelfAttentionOptions& attention = options.blocks[layer].attention;
  RotaryOptions expected = main_rotary(options);
  if (expected.width == 0 && !architecture.has(kMultipliers)) return "no rotations";
  if (is_last_of(architecture.plain_period, layer)) expected = {};
  const bool slides = attention.window > 0 && keeps_windows(architecture, options);
  if (slides && !architecture.has(kScalesSliding)) {
    const bool has_base = architecture.has(kSlidingBase) || attention.rotary.base == expected.base;
    return has_base && attention.rotary.scaling == RotaryOptions::Scaling::none
               ? nullptr
               : "these rotations in the layers with a window";
  }
  if (attention.rotary != expected) return "this choice of rotations for each layer";
  return unsupported_scaling(architecture, expected);
}

const char* unsupported_layers(const Architecture& architecture, const DecoderOptions& options,
                               int64_t layer) {
  const BlockOptions& block = options.blocks[layer];
  const layers::SelfAttentionOptions& attention = block.attention;
  if ((attention.input_bias && !architecture.has(kInputBiases)) ||
      (attention.output_bias && !architecture.has(kAllBiases)))
    return "attention_bias";
  if (attention.inputs == layers::SelfAttentionOptions::Inputs::fused_by_head &&
      !attention.input_bias)
    return "attention_bias off";
  if (block.feed_forward.bias && !architecture.has(kAllBiases)) return "mlp_bias";
  if (attention.kv_heads != attention.heads && architecture.has(kNoGroups))
    return "fewer num_key_value_heads than num_attention_heads";
  if (attention.clip > 0 && !architecture.has(kClips)) return "clip_qkv";
  if (attention.heads * attention.head_width != options.width && !architecture.has(kAnyHeadWidth))
    return "a head_dim other than hidden_size / num_attention_heads";
  const layers::Activation activation = block.feed_forward.activation;
  const bool is_gelu =
      activation == layers::Activation::gelu || activation == layers::Activation::gelu_tanh;
  if (architecture.has(kGelu) ? !is_gelu : activation != layers::Activation::silu)
    return "this hidden_act";
  if (block.mixture.has_value() != options.blocks[0].mixture.has_value())
    return "experts in only some layers";
  if (block.mixture && block.mixture->normalizes != architecture.has(kNormalizesShares))
    return block.mixture->normalizes ? "norm_topk_prob" : "norm_topk_prob off";
  if (block.delta_net.has_value() == is_last_of(attention_period(options), layer))
    return "layer_types that do not repeat";
  if (block.delta_net && block.delta_net->key_width != block.delta_net->value_width)
    return "a linear_value_head_dim other than linear_key_head_dim";
  return unsupported_rotations(architecture, options, layer);
}

const char* unsupported(const Architecture& architecture, const DecoderOptions& options) {
  if (!options.tie_embeddings && architecture.has(kHasNoHead)) return "tie_word_embeddings off";
  if (std::string_view(architecture.name) == "qwen3moe" && !options.blocks[0].mixture)
    return "experts in only some layers";
  // llama.cpp takes 0 for no multiplier, and always applies Gemma 2's caps.
  if (options.embedding_scale == 0 || options.blocks[0].branch_scale == 0)
    return "a multiplier of 0";
  if (architecture.has(kScalesSliding) &&
      (options.logit_softcap == 0 || options.blocks[0].attention.softcap == 0))
    return "a softcapping of null";
  for (int64_t layer = 0; layer < std::ssize(options.blocks); ++layer) {
    if (const char* lack = unsupported_layers(architecture, options, layer)) return lack;
  }
  return nullptr;
}

}  // namespace

const Architecture& architecture_for(const std::string& family, const DecoderOptions& options) {
  const auto* found = std::ranges::find(kArchitectures, family, &Architecture::family);
  if (found == std::end(kArchitectures))
    fail<InputError>("GGUF cannot hold the family {}. Export to a folder instead.", family);
  if (const char* lack = unsupported(*found, options)) {
    fail<InputError>(
        "GGUF cannot hold this model, since llama.cpp computes no {} with {}. Export to a folder "
        "instead.",
        family, lack);
  }
  return *found;
}

bool keeps_windows(const Architecture& architecture, const DecoderOptions& options) {
  for (int64_t layer = 0; layer < std::ssize(options.blocks); ++layer) {
    const bool slides =
        architecture.window_period > 0 && !is_last_of(architecture.window_period, layer);
    if (slides != (options.blocks[layer].attention.window > 0)) return false;
  }
  return true;
}

const RotaryOptions& main_rotary(const DecoderOptions& options) {
  const auto is_full = [](const BlockOptions& block) {
    return block.attention.window == 0 && block.attention.rotary.width > 0;
  };
  const auto full = std::ranges::find_if(options.blocks, is_full);
  return (full != options.blocks.end() ? *full : options.blocks.front()).attention.rotary;
}

int64_t attention_period(const DecoderOptions& options) {
  const auto first = std::ranges::find_if(
      options.blocks, [](const BlockOptions& block) { return !block.delta_net; });
  return first - options.blocks.begin() + 1;
}

}  // namespace lockstep::gguf

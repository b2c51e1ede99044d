#include "models/decoders/llama_options.hpp"

namespace lockstep {
namespace {

using LlamaScaling = RotaryScaling::Type;
using DecoderScaling = layers::RotaryOptions::Scaling;
using DecoderNorm = layers::NormOptions::Type;

}  // namespace

DecoderOptions decoder_options(const LlamaOptions& llama) {
  const RotaryScaling& scaling = llama.rotary_scaling;
  const layers::RotaryOptions rotary{
      .width = llama.head_width,
      .base = llama.rotary_base,
      .scaling = scaling.type == LlamaScaling::linear   ? DecoderScaling::linear
                 : scaling.type == LlamaScaling::llama3 ? DecoderScaling::llama3
                                                        : DecoderScaling::none,
      .factor = scaling.factor,
      .original_context = scaling.original_context,
      .few_turns = scaling.low_frequency_factor,
      .many_turns = scaling.high_frequency_factor};
  const bool is_rms = llama.norm == LlamaOptions::Norm::rms;
  const layers::BlockOptions block{
      .norm = {is_rms ? DecoderNorm::rms : DecoderNorm::layer_without_weights, llama.norm_eps},
      .attention = {.heads = llama.heads,
                    .kv_heads = llama.kv_heads,
                    .head_width = llama.head_width,
                    .input_bias = llama.qkv_bias,
                    .output_bias = llama.attention_output_bias,
                    .clip = llama.clip_qkv,
                    .rotary = rotary,
                    .dropout = llama.dropout},
      .feed_forward = {.width = llama.ff_width, .bias = llama.ff_bias}};
  return {.width = llama.width,
          .vocab = llama.vocab,
          .context = llama.context,
          .tie_embeddings = llama.tie_embeddings,
          .padding_token = llama.padding_token,
          .blocks = std::vector(llama.layers, block)};
}

std::optional<LlamaOptions> llama_options(const DecoderOptions& decoder) {
  const layers::BlockOptions& block = decoder.blocks.front();
  const layers::SelfAttentionOptions& attention = block.attention;
  const layers::RotaryOptions& rotary = attention.rotary;
  const LlamaOptions llama{
      .layers = std::ssize(decoder.blocks),
      .heads = attention.heads,
      .kv_heads = attention.kv_heads,
      .width = decoder.width,
      .head_width = attention.head_width,
      .ff_width = block.feed_forward.width,
      .context = decoder.context,
      .vocab = decoder.vocab,
      .dropout = attention.dropout,
      .tie_embeddings = decoder.tie_embeddings,
      .norm = block.norm.type == DecoderNorm::rms ? LlamaOptions::Norm::rms
                                                  : LlamaOptions::Norm::layer_without_weights,
      .norm_eps = block.norm.eps,
      .rotary_base = rotary.base,
      .rotary_scaling = {rotary.scaling == DecoderScaling::linear   ? LlamaScaling::linear
                         : rotary.scaling == DecoderScaling::llama3 ? LlamaScaling::llama3
                                                                    : LlamaScaling::none,
                         rotary.factor, rotary.few_turns, rotary.many_turns,
                         rotary.original_context},
      .qkv_bias = attention.input_bias,
      .attention_output_bias = attention.output_bias,
      .ff_bias = block.feed_forward.bias,
      .clip_qkv = attention.clip,
      .padding_token = decoder.padding_token};
  return decoder_options(llama) == decoder ? std::optional(llama) : std::nullopt;
}

}  // namespace lockstep

#include "lockstep/models/llama.hpp"

#include "models/decoders/llama_options.hpp"
#include "models/layers/construction.hpp"

namespace lockstep {
namespace {

void check_rotations(const LlamaOptions& options) {
  if (options.head_width % 2 != 0) {
    fail("Llama's heads are {} wide, but rotations turn pairs; make that even", options.head_width);
  }
  const RotaryScaling& scaling = options.rotary_scaling;
  if (!(options.rotary_base > 0 && scaling.factor > 0 && scaling.original_context > 0 &&
        scaling.high_frequency_factor > scaling.low_frequency_factor)) {
    fail(
        "Llama's rotary base ({}), scaling factor ({}) and original context ({}) must be above 0, "
        "and its high frequency factor ({}) above the low one ({})",
        options.rotary_base, scaling.factor, scaling.original_context,
        scaling.high_frequency_factor, scaling.low_frequency_factor);
  }
}

LlamaOptions resolved(LlamaOptions options) {
  check_sizes("Llama", {{"layers", options.layers},
                        {"heads", options.heads},
                        {"width", options.width},
                        {"context", options.context},
                        {"vocab", options.vocab}});
  if (options.kv_heads == 0) options.kv_heads = options.heads;
  if (options.ff_width == 0) options.ff_width = gated_width(options.width);
  if (options.head_width == 0) {
    check_heads("Llama", options.heads, options.width);
    options.head_width = options.width / options.heads;
  }
  check_sizes("Llama", {{"kv_heads", options.kv_heads},
                        {"head_width", options.head_width},
                        {"ff_width", options.ff_width}});
  if (options.heads % options.kv_heads != 0) {
    fail("Llama's {} key-value heads do not divide its {} heads; use a divisor", options.kv_heads,
         options.heads);
  }
  if (!(options.clip_qkv >= 0 && options.norm_eps >= 0)) {
    fail("Llama's clip_qkv is {} and its norm_eps {}; neither may be negative", options.clip_qkv,
         options.norm_eps);
  }
  check_rotations(options);
  check_dropout("Llama", options.dropout);
  return options;
}

}  // namespace

Llama::Llama(const LlamaOptions& options)
    : options_(resolved(options)),
      stack_(std::make_shared<const DecoderStack>(*this, decoder_options(options_))) {}

Tensor Llama::features(const Tensor& tokens, const Positions& positions) {
  return stack_->features(tokens, positions);
}

Tensor Llama::head_weight() const { return stack_->head_weight(); }

}  // namespace lockstep

// Llama's public options are a part of the decoder's.
#pragma once

#include "lockstep/models/llama.hpp"
#include "models/decoders/decoder_stack.hpp"

namespace lockstep {

/// No size may be left at 0.
DecoderOptions decoder_options(const LlamaOptions& llama);
/// Nothing if Llama's options cannot express them.
std::optional<LlamaOptions> llama_options(const DecoderOptions& decoder);

}  // namespace lockstep

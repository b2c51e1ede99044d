// For the families whose models are of the public class Llama, as far as its options reach.
#pragma once

#include "lockstep/models/llama.hpp"
#include "models/families/decoder.hpp"

namespace lockstep {

std::shared_ptr<LanguageModel> make_llama_or_decoder(const ConfigFile& config,
                                                     const DecoderOptions& options);

/// Writes what these families have in common, and returns the model's options: null if it is no
/// Llama.
const LlamaOptions* describe_llama_class(const LanguageModel& model, ConfigFile& config);

}  // namespace lockstep

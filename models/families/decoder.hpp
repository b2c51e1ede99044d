// What the families that share Llama's decoder have in common in config.json.
#pragma once

#include "lockstep/models/llama.hpp"
#include "models/families/family.hpp"

namespace lockstep {

Family decoder_family(const std::string& type, const std::string& architecture,
                      decltype(Family::make) make, decltype(Family::describe) describe);

/// All but the biases and what sets one family apart.
LlamaOptions read_decoder(const ConfigFile& config, double dropout);

/// Writes the same, and returns the model's options: null if it is no Llama.
const LlamaOptions* describe_decoder(const LanguageModel& model, ConfigFile& config);

}  // namespace lockstep

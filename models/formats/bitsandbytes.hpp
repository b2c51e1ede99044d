// Folders that bitsandbytes has quantized. Their weights are read as the values that they stand
// for. Quantizing those to nf4 again gives the stored blocks back.
#pragma once

#include "lockstep/models/language_model.hpp"
#include "lockstep/nn/quantize.hpp"
#include "models/config_file.hpp"
#include "models/formats/stored_weights.hpp"

namespace lockstep {

/// In the config of a model that came in nf4: the Linears' weights that did not.
inline constexpr const char* kBesideNf4 = "lockstep_beside_nf4";

/// Removes a `quantization_config` of bitsandbytes, and says whether its weights are plain nf4. Any
/// other stays, and is refused with the model.
bool take_quantization_config(ConfigFile& config);

bool is_stored_quantized(const StoredWeights& stored, const std::string& name);
/// Takes the tensor `name` with its scales. It is a Linear's weight [out, in] in every family.
Init take_quantized(StoredWeights& stored, const std::string& name, const Shape& shape);

bool came_in_nf4(const LanguageModel& model);
/// quantize(), except that nf4 spares what the model's own nf4 folder has spared.
int64_t quantize_like_source(LanguageModel& model, Quantization format);

}  // namespace lockstep

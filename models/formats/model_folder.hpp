#pragma once

#include "models/families/family.hpp"

namespace lockstep {

enum class ModelUse : uint8_t { language_model, classifier };

/// A folder or a name, as for find_model(), that is no adapter.
std::shared_ptr<LanguageModel> read_whole_model(const std::string& name_or_folder, double dropout,
                                                ModelUse use = ModelUse::language_model);
/// In a model's source_config: the content of generation_config.json.
inline constexpr const char* kGeneration = "generation_config";

/// As make_model(), and the config becomes its source_config.
std::shared_ptr<LanguageModel> make_with_source(const ConfigFile& config, double dropout);
/// That config, or else one that describes the model.
ConfigFile source_of(const LanguageModel& model);

}  // namespace lockstep

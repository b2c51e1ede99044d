#pragma once

#include "models/families/family.hpp"

namespace lockstep {

/// A folder that holds a whole model.
std::shared_ptr<LanguageModel> read_model_folder(const std::string& folder, double dropout);
/// A folder that holds a PEFT adapter: its base, with the adapter merged.
std::shared_ptr<LanguageModel> read_adapter_folder(const std::string& folder, double dropout);

}  // namespace lockstep

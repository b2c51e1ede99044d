#pragma once

#include "models/families/family.hpp"

namespace lockstep {

/// A folder or a name, as for find_model(), that is no adapter.
std::shared_ptr<LanguageModel> read_whole_model(const std::string& name_or_folder, double dropout);
/// A folder that holds a PEFT adapter: its base, with the adapter merged.
std::shared_ptr<LanguageModel> read_adapter_folder(const std::string& folder, double dropout);

}  // namespace lockstep

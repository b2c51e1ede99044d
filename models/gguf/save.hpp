#pragma once

#include "lockstep/models/gguf.hpp"
#include "models/formats/adapter_folder.hpp"

namespace lockstep {

/// A LoRA adapter that llama.cpp applies to a GGUF file of the model's base.
void save_gguf_adapter(const LanguageModel& model, const AdapterContents& contents,
                       const std::string& file, GgufType type);

}  // namespace lockstep

// Models in Hugging Face's folders: GPT-2, Llama, Qwen2 and OLMo.
#pragma once

#include "lockstep/nn/models/language_model.hpp"

namespace lockstep {

/// `model` is a folder or a name, as for find_model(). A PEFT adapter gives its base with the
/// adapter merged. Weights are read when they are first used, so an Engine made afterwards reads
/// only this rank's shards. `dropout` replaces the model's own. What would be computed wrongly
/// throws InputError that names the option.
std::shared_ptr<LanguageModel> load_pretrained(const std::string& model, double dropout = 0);

/// Writes a folder that `transformers` loads, with any adapters merged, and holds one weight at a
/// time. Call it on one rank.
void save_pretrained(LanguageModel& model, const std::string& folder, DType dtype = DType::float32);

/// Writes the model's LoRA adapters as a folder that PEFT loads. `base` is the name or the folder
/// of the model that they belong to.
void save_adapter(LanguageModel& model, const std::string& folder, const std::string& base,
                  DType dtype = DType::float32);

}  // namespace lockstep

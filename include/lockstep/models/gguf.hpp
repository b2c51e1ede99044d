// GGUF files, which llama.cpp and Ollama run. docs/gguf.md lists what they can hold.
#pragma once

#include "lockstep/models/language_model.hpp"

namespace lockstep {

class Tokenizer;

/// The type of the matrices. Vectors stay fp32.
enum class GgufType : uint8_t { fp32, fp16, bf16, q8_0 };

/// Writes the model with any adapters merged, its tokenizer, its chat template and its stop tokens.
/// The file appears whole or not at all. What llama.cpp would compute wrongly throws InputError
/// that names it. Call it on one rank.
void save_gguf(LanguageModel& model, const Tokenizer& tokenizer, const std::string& file,
               GgufType type = GgufType::fp32);

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <string>

namespace lockstep {

enum class ModelFiles : uint8_t { all, without_weights };

/// The local folder of `model`: a folder, or a Hugging Face name such as "openai-community/gpt2",
/// with an optional "@revision". A name is looked up in the standard Hugging Face cache, and what
/// is missing there is downloaded into it, once however many ranks ask. Throws InputError if there
/// is no such model.
std::string find_model(const std::string& model, ModelFiles files = ModelFiles::all);

/// Whether `text` has the form of such a name.
bool is_model_name(const std::string& text);

}  // namespace lockstep

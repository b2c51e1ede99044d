// The files of a Hugging Face folder.
#pragma once

#include <string>
#include <vector>

namespace lockstep {

constexpr const char* kConfigFile = "config.json";
constexpr const char* kGenerationFile = "generation_config.json";
constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";
constexpr const char* kAdapterConfigFile = "adapter_config.json";
constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

/// All that `transformers` may need for a tokenizer of any kind.
constexpr const char* kAllTokenizerFiles[] = {
    kTokenizerFile,      "tokenizer_config.json", "special_tokens_map.json",
    "added_tokens.json", "tokenizer.model",       "vocab.json",
    "merges.txt",        "chat_template.jinja",   "additional_chat_templates/tool_use.jinja"};

/// Whether `path` is a file, or a link to one.
bool is_file(const std::string& path);

/// Whether `word` is safe as one part of a path and of a URL.
bool is_plain_name(const std::string& word);

/// The model under the PEFT adapter in `folder`, for find_model().
std::string name_of_base(const std::string& folder);

/// The names of the folder's safetensors: its one file, or those in its index.
std::vector<std::string> weight_files(const std::string& folder);

}  // namespace lockstep

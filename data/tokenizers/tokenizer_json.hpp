// The JSON of Hugging Face's tokenizer files. What is damaged throws the library's own exceptions.
#pragma once

#include "data/tokenizers/checks.hpp"
#include "data/tokenizers/definition.hpp"
#include "runtime/io/json.hpp"

namespace lockstep::tokenizer_json {

using Json = nlohmann::json;

/// Null for a key that is absent.
const Json& member(const Json& object, const char* key);
bool flag(const Json& object, const char* key, bool otherwise = false);
std::string text_of(const Json& object, const char* key);
Token token_from(const Json& id);
/// A token's name, which older files wrap in an object.
std::string name_in(const Json& token);
[[noreturn]] void refuse(const std::string& what);
/// The stages of a component such as "normalizer", with each "Sequence" opened.
std::vector<const Json*> stages_of(const Json& document, const char* component,
                                   const char* list_key);
bool is_byte_level(const Json& document);
bool is_word_piece(const Json& document);

/// All that tokenizer.json says. It refuses what we would compute differently.
void read_pipeline(const Json& document, BpeDefinition& definition);
/// The normalizer and the pre-tokenizer alone.
void read_text_stages(const Json& document, BpeDefinition& definition);

/// Changes tokenizer.json as transformers does when it loads a folder, and tokenizer_config.json so
/// that it means the same without the `model` config beside it.
void apply_transformers_rules(Json& document, Json& settings, const Json& model);
/// The class in the settings, if its rules are not known here.
std::string unknown_class(const Json& settings);

}  // namespace lockstep::tokenizer_json

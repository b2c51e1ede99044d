#include "data/tokenizers/editing.hpp"

#include "data/tokenizers/bpe.hpp"
#include "data/tokenizers/builtin.hpp"
#include "data/tokenizers/tokenizer_json.hpp"
#include "data/tokenizers/vocabulary_file.hpp"

namespace lockstep {
namespace {

constexpr const char* kSettingsFile = "tokenizer_config.json";

TokenizerFiles editable_files(const Tokenizer& tokenizer) {
  if (const BpeDefinition* bpe = bpe_definition_of(tokenizer)) return bpe->files;
  if (!is_byte_tokenizer(tokenizer)) {
    fail<InputError>("only bytes and Hugging Face's tokenizers take new tokens or a chat format.");
  }
  return VocabularyFile{"bytes"}.hugging_face_files(tokenizer.chat_template().source);
}

nlohmann::json settings_in(const TokenizerFiles& files) {
  return files.contains(kSettingsFile) ? nlohmann::json::parse(files.at(kSettingsFile))
                                       : nlohmann::json::object();
}

std::shared_ptr<Tokenizer> tokenizer_from(TokenizerFiles files, const nlohmann::json& settings) {
  files[kSettingsFile] = settings.dump(2) + "\n";
  return bpe_tokenizer(bpe_definition_from(std::move(files)));
}

}  // namespace

std::shared_ptr<Tokenizer> with_tokens(const Tokenizer& tokenizer,
                                       const std::vector<NewToken>& tokens) {
  using tokenizer_json::Json;
  TokenizerFiles files = editable_files(tokenizer);
  Json document = Json::parse(files.at("tokenizer.json"));
  Json settings = settings_in(files);
  const Json& vocabulary = document.at("model").at("vocab");
  Json& added = document["added_tokens"];
  std::set<std::string> names;
  for (const Json& entry : added) names.insert(tokenizer_json::text_of(entry, "content"));
  auto next = static_cast<uint64_t>(tokenizer.vocab_size());
  for (const auto& [name, is_special] : tokens) {
    if (name.empty() || utf8::repaired(name) != name)
      fail<InputError>("a token needs a name in UTF-8.");
    if (!names.insert(name).second) continue;
    const uint64_t id = vocabulary.contains(name) ? vocabulary.at(name).get<uint64_t>() : next++;
    Json entry{{"content", name}, {"special", is_special}, {"normalized", false},
               {"lstrip", false}, {"rstrip", false},       {"single_word", false}};
    if (settings.contains("added_tokens_decoder"))
      settings["added_tokens_decoder"][std::to_string(id)] = entry;
    entry["id"] = id;
    added.push_back(entry);
  }
  files["tokenizer.json"] = document.dump() + "\n";
  return tokenizer_from(std::move(files), settings);
}

std::shared_ptr<Tokenizer> with_chat_template(const Tokenizer& tokenizer, const std::string& source,
                                              const std::string& for_tools) {
  constexpr const char* kForTools = "additional_chat_templates/tool_use.jinja";
  TokenizerFiles files = editable_files(tokenizer);
  nlohmann::json settings = settings_in(files);
  settings["chat_template"] = source;  // for older readers
  files["chat_template.jinja"] = source;
  files.erase(kForTools);
  if (!for_tools.empty()) files[kForTools] = for_tools;
  return tokenizer_from(std::move(files), settings);
}

std::shared_ptr<Tokenizer> with_class_named(const std::shared_ptr<Tokenizer>& tokenizer) {
  const BpeDefinition* bpe = bpe_definition_of(*tokenizer);
  if (bpe == nullptr) return tokenizer;
  nlohmann::json settings = settings_in(bpe->files);
  if (!tokenizer_json::text_of(settings, "tokenizer_class").empty()) return tokenizer;
  settings["tokenizer_class"] = "PreTrainedTokenizerFast";
  return tokenizer_from(bpe->files, settings);
}

bool loads_alike(const Tokenizer& tokenizer, const std::string& folder) {
  if (bpe_definition_of(tokenizer) == nullptr && !is_byte_tokenizer(tokenizer)) return true;
  // The classes differ in how they normalise, and how they cut words, numbers and white space.
  const char* const probe =
      "It'S 2048.75 (or 1000000) cafe\u0301s;\n\n\tDon't  stop.\n  (then) 你好 "
      "\u0928\u092e\u0938\u094d\u0924\u0947 x";
  try {
    return bpe_tokenizer(read_bpe_definition(folder, TokenizerRules::transformers))
               ->encode(probe) == tokenizer.encode(probe);
  } catch (const InputError&) {
    return false;  // the family's class does not even suit the vocabulary
  }
}

}  // namespace lockstep

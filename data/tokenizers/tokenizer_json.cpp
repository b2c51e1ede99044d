#include "data/tokenizers/tokenizer_json.hpp"

namespace lockstep::tokenizer_json {
namespace {

constexpr int64_t kMaxToken = (1 << 22) - 1;
constexpr size_t kMaxStages = 64;

void collect_stages(const Json& stage, const char* list_key, std::vector<const Json*>& stages) {
  if (stage.is_null()) return;
  if (text_of(stage, "type") == "Sequence") {
    for (const Json& inner : stage.at(list_key)) collect_stages(inner, list_key, stages);
  } else {
    stages.push_back(&stage);
  }
  if (stages.size() > kMaxStages) refuse(fmt::format("a list of over {} {}", kMaxStages, list_key));
}

}  // namespace

const Json& member(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

bool flag(const Json& object, const char* key, bool otherwise) {
  return member(object, key).is_null() ? otherwise : object.at(key).get<bool>();
}

std::string text_of(const Json& object, const char* key) {
  return member(object, key).is_null() ? "" : object.at(key).get<std::string>();
}

Token token_from(const Json& id) {
  if (!id.is_number_unsigned() || id > kMaxToken) {
    fail<InputError>("the id {:.40} is no integer from 0 to {}.", id.dump(), kMaxToken);
  }
  return id.get<Token>();
}

void refuse(const std::string& what) {
  fail<UnsupportedTokenizer>(
      "{:.200} is not supported. Use a model with a plain BPE or WordPiece tokenizer, or make "
      "token files "
      "(.bin) with another program.",
      what);
}

std::string name_in(const Json& token) {
  if (token.is_object()) return text_of(token, "content");
  return token.is_null() ? "" : token.get<std::string>();
}

std::vector<const Json*> stages_of(const Json& document, const char* component,
                                   const char* list_key) {
  std::vector<const Json*> stages;
  collect_stages(member(document, component), list_key, stages);
  return stages;
}

bool is_byte_level(const Json& document) {
  return std::ranges::any_of(
      stages_of(document, "pre_tokenizer", "pretokenizers"),
      [](const Json* stage) { return text_of(*stage, "type") == "ByteLevel"; });
}

// Older files do not name their model's type.
bool is_word_piece(const Json& document) {
  const Json& model = document.at("model");
  const std::string type = text_of(model, "type");
  return type.empty() ? model.contains("max_input_chars_per_word") : type == "WordPiece";
}

}  // namespace lockstep::tokenizer_json

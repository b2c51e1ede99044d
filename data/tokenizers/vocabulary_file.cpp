#include "data/tokenizers/vocabulary_file.hpp"

#include "data/tokenizers/bpe.hpp"
#include "data/tokenizers/byte_alphabet.hpp"
#include "lockstep/data/text.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"
#include "runtime/io/json.hpp"

namespace lockstep {
namespace {

using Json = nlohmann::json;

constexpr const char* kEndName = "<|endoftext|>";
constexpr int64_t kMaxVocabularyBytes = 8 << 20;  // all of Unicode takes half of this

Json without_merges(const Json& vocabulary) {
  return {{"version", "1.0"},
          {"added_tokens", Json::array()},
          {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}}};
}

Json bytes_as_bpe() {
  const ByteAlphabet alphabet;
  Json vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary[alphabet.spelling_of(byte)] = byte;
  Json tokenizer = without_merges(vocabulary);
  tokenizer["pre_tokenizer"] = Json::parse(
      R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false})");
  tokenizer["decoder"] = tokenizer["pre_tokenizer"];
  Json end = Json::parse(R"({"id": 256, "special": true, "single_word": false, "lstrip": false,
                             "rstrip": false, "normalized": false})");
  end["content"] = kEndName;
  tokenizer["added_tokens"].push_back(end);
  return tokenizer;
}

Json characters_as_bpe(std::string_view characters) {
  Json vocabulary = Json::object();
  for (int token = 0; !characters.empty(); ++token) {
    std::string character;
    utf8::append(character, utf8::take(characters).value_or(utf8::kReplacement));
    vocabulary[character] = token;
  }
  Json tokenizer = without_merges(vocabulary);
  tokenizer["decoder"]["type"] = "Fuse";
  return tokenizer;
}

}  // namespace

void VocabularyFile::write(const std::string& folder, const std::string& chat_template) const {
  const Json own{{"format_version", kFormatVersion}, {"type", type}, {"characters", characters}};
  replace_file(path_in(folder), own.dump() + "\n");
  save_tokenizer_files(hugging_face_files(chat_template), folder);
}

TokenizerFiles VocabularyFile::hugging_face_files(const std::string& chat_template) const {
  Json settings{{"tokenizer_class", "PreTrainedTokenizerFast"},
                {"clean_up_tokenization_spaces", false}};
  if (type == "bytes") settings["eos_token"] = kEndName;
  if (!chat_template.empty()) settings["chat_template"] = chat_template;
  const Json document = type == "bytes" ? bytes_as_bpe() : characters_as_bpe(characters);
  return {{"tokenizer.json", document.dump() + "\n"},
          {"tokenizer_config.json", settings.dump() + "\n"}};
}

VocabularyFile VocabularyFile::read(const std::string& folder) {
  const std::string path = path_in(folder);
  const Json json = parse_json(read_text(path, kMaxVocabularyBytes), path);
  const JsonField root(json, path);
  const int64_t version = root.has("format_version") ? root["format_version"].count() : 1;
  if (version > kFormatVersion) {
    fail<InputError>("{} has format version {}, but this Lockstep reads up to {}. Update Lockstep.",
                     path, version, kFormatVersion);
  }
  VocabularyFile file{root["type"].text(), root["characters"].text()};
  if (file.type == "chars" && file.characters.empty())
    fail<InputError>("{} lists no characters. Restore it from a copy of the run.", path);
  return file;
}

}  // namespace lockstep

// Reads Hugging Face's tokenizer files, and refuses all that we would compute differently.
#include <filesystem>

#include "data/tokenizers/bpe.hpp"
#include "data/tokenizers/byte_alphabet.hpp"
#include "data/tokenizers/checks.hpp"
#include "lockstep/data/text.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/json.hpp"

namespace lockstep {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMaxToken = (1 << 22) - 1;
constexpr size_t kMaxStages = 64;
constexpr const char* kWordPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Null for a key that is absent.
const Json& member(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

bool flag(const Json& object, const char* key, bool otherwise = false) {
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

[[noreturn]] void refuse(const std::string& what) {
  fail<UnsupportedTokenizer>(
      "{:.200} is not supported. Use a model with a byte-level BPE tokenizer, or make token files "
      "(.bin) with another program.",
      what);
}

/// The stages of a component, with each "Sequence" opened.
void collect_stages(const Json& stage, const char* list_key, std::vector<const Json*>& stages) {
  if (stage.is_null()) return;
  if (text_of(stage, "type") == "Sequence") {
    for (const Json& inner : stage.at(list_key)) collect_stages(inner, list_key, stages);
  } else {
    stages.push_back(&stage);
  }
  if (stages.size() > kMaxStages) refuse(fmt::format("a list of over {} {}", kMaxStages, list_key));
}

Splitter read_split(const Json& stage) {
  const Json& pattern = stage.at("pattern");
  Splitter splitter{pattern.contains("Regex") ? Pattern(text_of(pattern, "Regex"))
                                              : Pattern::literal(text_of(pattern, "String"))};
  const std::string behavior = text_of(stage, "behavior");
  if (behavior == "Removed") {
    splitter.keeps_matches = flag(stage, "invert");
    splitter.keeps_rest = !splitter.keeps_matches;
  } else if (behavior != "Isolated") {
    refuse("the Split behavior " + behavior);
  }
  return splitter;
}

class Reader {
 public:
  explicit Reader(std::string folder) : folder_(std::move(folder)) {}

  BpeDefinition read() && {
    read_json("tokenizer.json", [&](const Json& document) {
      document_ = &document;
      read_model(document.at("model"));
      read_normalizer();
      read_pre_tokenizer();
      read_added_tokens();
      read_post_processor();
    });
    read_settings();
    return std::move(result_);
  }

 private:
  bool has(const std::string& name) const { return std::filesystem::exists(folder_ + "/" + name); }

  const std::string& keep(const std::string& name) {
    return result_.files[name] = read_text(folder_ + "/" + name, kMaxTokenizerFileBytes);
  }

  void read_json(const std::string& name, const std::function<void(const Json&)>& use) {
    const std::string path = folder_ + "/" + name;
    const Json document = parse_json(keep(name), path);
    try {
      use(document);
    } catch (const UnsupportedTokenizer& error) {
      fail<UnsupportedTokenizer>("{}: {}", path, error.what());
    } catch (const InputError& error) {
      fail<InputError>("{}: {}", path, error.what());
    } catch (const Json::exception& error) {
      fail<InputError>("{} is damaged ({:.200}). Fetch it again.", path, error.what());
    }
  }

  std::vector<const Json*> stages_of(const char* component, const char* list_key) const {
    std::vector<const Json*> stages;
    collect_stages(member(*document_, component), list_key, stages);
    return stages;
  }

  void name_token(Token token, const std::string& bytes) {
    if (token >= std::ssize(result_.bytes_of_token)) result_.bytes_of_token.resize(token + 1);
    result_.bytes_of_token[token] = bytes;
  }

  void read_model(const Json& model) {
    const std::string type = text_of(model, "type");
    if (type.empty() ? !model.contains("merges") : type != "BPE") {
      refuse("the model type " + (type.empty() ? "without merges" : type));
    }
    if (flag(model, "byte_fallback")) refuse("byte_fallback, as in SentencePiece,");
    if (!member(model, "dropout").is_null() && model.at("dropout") != 0) refuse("BPE dropout");
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!text_of(model, affix).empty()) refuse(affix);
    }
    const Json& vocabulary = model.at("vocab");
    for (const auto& [spelling, id] : vocabulary.get_ref<const Json::object_t&>()) {
      const auto bytes = alphabet_.bytes_of(spelling);
      name_token(token_from(id), bytes.value_or(spelling));
      if (bytes) result_.words.add_token(*bytes, token_from(id));
    }
    if (vocabulary.empty()) refuse("an empty vocabulary");
    result_.words.prefers_whole_words = flag(model, "ignore_merges");
    result_.words.fuses_unknown = flag(model, "fuse_unk");
    const std::string unknown = text_of(model, "unk_token");
    if (vocabulary.contains(unknown)) result_.words.unknown = token_from(vocabulary.at(unknown));
    for (const Json& merge : model.at("merges")) read_merge(merge);
  }

  /// "a b" in older files, and ["a", "b"] in newer ones.
  void read_merge(const Json& merge) {
    std::string_view left = (merge.is_string() ? merge : merge.at(0)).get_ref<const std::string&>();
    std::string_view right;
    if (merge.is_string()) {
      right = left.substr(left.find(' ') + 1);
      left = left.substr(0, left.find(' '));
    } else {
      right = merge.at(1).get_ref<const std::string&>();
    }
    const auto first = alphabet_.bytes_of(left);
    const auto second = alphabet_.bytes_of(right);
    if (!first || !second)
      refuse("a merge of characters that stand for no bytes, " + merge.dump() + ",");
    if (!result_.words.add_merge(*first, *second)) {
      fail<InputError>("the merge {:.200} has no tokens. Fetch the file again.", merge.dump());
    }
  }

  void read_normalizer() {
    for (const Json* stage : stages_of("normalizer", "normalizers")) {
      const std::string type = text_of(*stage, "type");
      if (type != "NFC" && type != "NFD" && type != "NFKC" && type != "NFKD") {
        refuse("the normalizer " + type);
      }
      result_.normal_forms.push_back(
          {.composes = type.back() == 'C', .compatible = type[2] == 'K'});
    }
  }

  void read_pre_tokenizer() {
    bool has_bytes = false;
    for (const Json* stage : stages_of("pre_tokenizer", "pretokenizers")) {
      const std::string type = text_of(*stage, "type");
      if (has_bytes) refuse("the pre-tokenizer " + type + " after ByteLevel");
      Splitter& splitter = result_.splitters.emplace_back();
      if (type == "Split") {
        splitter = read_split(*stage);
      } else if (type == "Digits") {
        splitter.pattern.emplace(flag(*stage, "individual_digits") ? "\\p{N}" : "\\p{N}+");
      } else if (type == "ByteLevel") {
        if (flag(*stage, "use_regex", true)) splitter.pattern.emplace(kWordPattern);
        splitter.adds_leading_space = flag(*stage, "add_prefix_space", true);
        has_bytes = true;
      } else {
        refuse("the pre-tokenizer " + type);
      }
    }
    if (!has_bytes) refuse("BPE without the ByteLevel pre-tokenizer");
    for (const Json* stage : stages_of("decoder", "decoders")) {
      if (text_of(*stage, "type") != "ByteLevel") refuse("the decoder " + text_of(*stage, "type"));
    }
  }

  void read_added_tokens() {
    for (const Json& entry : member(*document_, "added_tokens")) {
      AddedToken added{text_of(entry, "content"), token_from(entry.at("id")),
                       flag(entry, "special"), flag(entry, "lstrip"), flag(entry, "rstrip")};
      if (added.text.empty()) refuse("an empty added token");
      if (flag(entry, "single_word")) refuse("single_word, on the token " + added.text + ",");
      name_token(added.token, added.text);
      added_[added.text] = added.token;
      const bool follows_normalizer = flag(entry, "normalized");
      // Special tokens are found in the raw text, where it is known whose words they are.
      if (follows_normalizer && added.is_special) check_unaffected_by_normalizer(added.text);
      if (follows_normalizer && !added.is_special) {
        added.text = result_.normalised(added.text);
        name_token(added.token, added.text);
        result_.normalised_tokens.add(added);
      } else {
        result_.raw_tokens.add(added);
      }
    }
  }

  void check_unaffected_by_normalizer(const std::string& text) const {
    for (const NormalForm form : result_.normal_forms) {
      if (!form.compatible && result_.normalised(text) == text) continue;
      refuse("the normalised special token " + text);
    }
  }

  void read_post_processor() {
    for (const Json* stage : stages_of("post_processor", "processors")) {
      const std::string type = text_of(*stage, "type");
      if (type == "ByteLevel") continue;  // it changes offsets alone
      if (type != "TemplateProcessing") refuse("the post-processor " + type);
      bool is_after_text = false;
      for (const Json& piece : stage->at("single")) {
        is_after_text |= piece.contains("Sequence");
        if (piece.contains("Sequence")) continue;
        const std::string name = text_of(piece.at("SpecialToken"), "id");
        const Json& ids = stage->at("special_tokens").at(name).at("ids");
        if (is_after_text || result_.start_token || ids.size() != 1) {
          refuse("a post-processor that adds more than a start token, here " + name + ",");
        }
        result_.start_token = known_token(ids.at(0));
      }
    }
  }

  Token known_token(const Json& id) const {
    if (token_from(id) < std::ssize(result_.bytes_of_token)) return token_from(id);
    fail<InputError>("the token {} is outside the tokenizer's vocabulary.", id.dump());
  }

  Token token_named(const std::string& name) const {
    if (const auto found = added_.find(name); found != added_.end()) return found->second;
    const auto& all = result_.bytes_of_token;
    const auto found = std::find(all.begin(), all.end(), name);
    if (found != all.end()) return static_cast<Token>(found - all.begin());
    fail<InputError>("the token {:.200} is not in tokenizer.json. Add it there.", name);
  }

  /// A name, or in older files an object that holds it.
  static std::string token_name(const Json& settings, const char* key) {
    return member(settings, key).is_object() ? text_of(settings.at(key), "content")
                                             : text_of(settings, key);
  }

  void take_settings(const Json& settings) {
    const std::string end = token_name(settings, "eos_token");
    const std::string start = token_name(settings, "bos_token");
    if (!end.empty()) result_.end_token = token_named(end);
    if (!start.empty()) result_.chat_template.bos_token = start;
    const Json& templates = member(settings, "chat_template");
    if (templates.is_string()) result_.chat_template.source = templates.get<std::string>();
    for (const Json& named : templates) {
      if (text_of(named, "name") != "default") continue;
      result_.chat_template.source = text_of(named, "template");
    }
  }

  void read_settings() {
    for (const char* name : {"special_tokens_map.json", "tokenizer_config.json"}) {
      if (has(name)) read_json(name, [&](const Json& settings) { take_settings(settings); });
    }
    if (has("chat_template.jinja")) result_.chat_template.source = keep("chat_template.jinja");
    if (!result_.end_token && added_.contains("<|endoftext|>")) {
      result_.end_token = token_named("<|endoftext|>");  // GPT-2 leaves it to a class's default
    }
    if (!result_.end_token && has("config.json")) {
      read_json("config.json", [&](const Json& config) { adopt_end_token_of_model(config); });
      result_.files.erase("config.json");
    }
  }

  /// It goes into the settings too, since the tokenizer is saved without the model's config.
  void adopt_end_token_of_model(const Json& config) {
    const Json& id = member(config, "eos_token_id");
    if (id.empty()) return;
    result_.end_token = known_token(id.front());
    std::string& saved = result_.files["tokenizer_config.json"];
    Json settings = saved.empty() ? Json::object() : parse_json(saved, "tokenizer_config.json");
    settings["eos_token"] = result_.bytes_of_token[*result_.end_token];
    saved = settings.dump(2) + "\n";
  }

  const std::string folder_;
  const ByteAlphabet alphabet_;
  const Json* document_ = nullptr;  // while tokenizer.json is being read
  std::map<std::string, Token> added_;
  BpeDefinition result_;
};

}  // namespace

BpeDefinition read_bpe_definition(const std::string& folder) { return Reader(folder).read(); }

}  // namespace lockstep

// Reads the files of a Hugging Face tokenizer.
#include <filesystem>
#include <utility>

#include "data/tokenizers/tokenizer_json.hpp"
#include "lockstep/data/text.hpp"

namespace lockstep {
namespace tokenizer_json {
namespace {

constexpr const char* kDocument = "tokenizer.json";
constexpr const char* kSettings = "tokenizer_config.json";
constexpr const char* kTokenMap = "special_tokens_map.json";

/// The parts of tokenizer.json that the rules of transformers may change.
Json changeable_parts(const Json& document) {
  Json parts;
  for (const auto& [key, value] : document.items()) {
    if (key != "model") parts[key] = value;
  }
  for (const auto& [key, value] : document.at("model").items()) {
    if (key != "vocab" && key != "merges") parts[key] = value;
  }
  return parts;
}

class FolderReader {
 public:
  FolderReader(std::string folder, TokenizerRules rules)
      : folder_(std::move(folder)), rules_(rules) {}
  explicit FolderReader(TokenizerFiles files)
      : folder_("the tokenizer"), rules_(TokenizerRules::file_alone), given_(std::move(files)) {}

  BpeDefinition read() && {
    const char* source = has(kDocument) ? kDocument : "vocab.json";
    blaming(source,
            [&] { document_ = has(kDocument) ? keep_json(kDocument) : from_vocabulary_files(); });
    blaming(kSettings, [&] { read_settings(); });
    if (has("config.json")) model_ = parse_json(contents("config.json"), folder_ + "/config.json");
    const Json settings_as_given = settings_;
    if (rules_ == TokenizerRules::transformers || !has(kDocument)) {
      Json before;
      blaming(source, [&] { before = changeable_parts(document_); });
      blaming(has(kSettings) ? kSettings : source, [&] {
        apply_transformers_rules(document_, settings_, model_);
        result_.unknown_class = unknown_class(settings_);
      });
      if (changeable_parts(document_) != before) result_.files[kDocument] = document_.dump() + "\n";
    }
    blaming(source, [&] { read_pipeline(document_, result_); });
    blaming(has(kSettings) ? kSettings : kTokenMap, [&] { take_settings(); });
    if (!result_.end_token) blaming("config.json", [&] { find_end_token(); });
    if (map_overrules_settings_ || settings_ != settings_as_given)
      result_.files[kSettings] = settings_.dump(2) + "\n";
    read_template_files();
    return std::move(result_);
  }

 private:
  bool has(const std::string& name) const {
    return given_.empty() ? std::filesystem::exists(folder_ + "/" + name) : given_.contains(name);
  }
  std::string contents(const std::string& name) const {
    return given_.empty() ? read_text(folder_ + "/" + name, kMaxTokenizerFileBytes)
                          : given_.at(name);
  }
  const std::string& keep(const std::string& name) { return result_.files[name] = contents(name); }
  Json keep_json(const std::string& name) { return parse_json(keep(name), folder_ + "/" + name); }

  void blaming(const std::string& name, const std::function<void()>& work) const {
    const std::string path = folder_ + "/" + name;
    try {
      work();
    } catch (const UnsupportedTokenizer& error) {
      fail<UnsupportedTokenizer>("{}: {}", path, error.what());
    } catch (const InputError& error) {
      if (std::string_view(error.what()).find(folder_ + "/") != std::string_view::npos) throw;
      fail<InputError>("{}: {}", path, error.what());
    } catch (const Json::exception& error) {
      fail<InputError>("{} is damaged ({:.200}). Fetch it again.", path, error.what());
    }
  }

  Json from_vocabulary_files() {
    Json merges = Json::array();
    const std::string& text = keep("merges.txt");
    for (size_t start = 0; start < text.size();) {
      const std::string line = text.substr(start, text.find('\n', start) - start);
      start += line.size() + 1;
      if (!line.empty() && !line.starts_with("#version")) merges.push_back(line);
    }
    return {{"version", "1.0"},
            {"model", {{"type", "BPE"}, {"vocab", keep_json("vocab.json")}, {"merges", merges}}}};
  }

  /// The older files count only where the settings do not list the added tokens.
  void read_settings() {
    if (has(kSettings)) settings_.update(keep_json(kSettings));
    const bool is_listed = settings_.contains("added_tokens_decoder");
    const bool follows_transformers = rules_ == TokenizerRules::transformers;
    const Json names = has(kTokenMap) ? keep_json(kTokenMap) : Json::object();
    for (const auto& [key, token] : names.items()) {
      const Json& own = member(settings_, key.c_str());
      if (!own.is_null() && (!follows_transformers || is_listed)) continue;
      map_overrules_settings_ |=
          !own.is_null() && key.ends_with("_token") && name_in(own) != name_in(token);
      settings_[key] = token;
    }
    if (is_listed || has(kDocument) || !has("added_tokens.json")) return;
    const Json added = keep_json("added_tokens.json");
    const std::string special = settings_.dump();
    for (const auto& [name, id] : added.items()) {
      const bool is_special = special.find(Json(name).dump()) != std::string::npos;
      settings_["added_tokens_decoder"][id.dump()] = {{"content", name}, {"special", is_special}};
    }
  }

  std::optional<Token> added_token(const std::string& name) const {
    for (const Json& entry : member(document_, "added_tokens")) {
      if (entry.at("content") == name) return token_from(entry.at("id"));
    }
    return std::nullopt;
  }

  Token token_named(const std::string& name) const {
    if (const auto token = added_token(name)) return *token;
    const auto& all = result_.bytes_of_token;
    const auto found = std::ranges::find(all, name);
    if (found != all.end()) return static_cast<Token>(found - all.begin());
    fail<InputError>("the token {:.200} is not in tokenizer.json. Add it there.", name);
  }

  void take_settings() {
    std::map<std::string, std::string>& tokens = result_.chat_extras.tokens;
    for (const Json* names :
         {&std::as_const(settings_), &member(settings_, "extra_special_tokens")}) {
      for (const auto& [key, token] : names->items()) {
        if (key.ends_with("_token") && (token.is_string() || token.is_object()))
          tokens[key] = name_in(token);
      }
    }
    const std::string end = name_in(member(settings_, "eos_token"));
    if (!end.empty()) result_.end_token = token_named(end);
    result_.chat_template.bos_token = name_in(member(settings_, "bos_token"));
    result_.splits_special_tokens = flag(settings_, "split_special_tokens");
    const Json& templates = member(settings_, "chat_template");
    if (templates.is_string()) result_.chat_template.source = templates.get<std::string>();
    for (const Json& named : templates) {
      if (text_of(named, "name") == "default")
        result_.chat_template.source = text_of(named, "template");
      if (text_of(named, "name") == "tool_use")
        result_.chat_extras.tool_template = text_of(named, "template");
    }
  }

  void find_end_token() {
    result_.end_token = added_token("<|endoftext|>");  // GPT-2 leaves it to a class's default
    if (result_.end_token)
      settings_["eos_token"] = result_.chat_extras.tokens["eos_token"] = "<|endoftext|>";
    const Json& id = member(model_, "eos_token_id");
    if (result_.end_token || id.empty()) return;
    const Token token = token_from(id.front());
    if (token >= std::ssize(result_.bytes_of_token)) {
      fail<InputError>("the token {} is outside the tokenizer's vocabulary.", token);
    }
    result_.end_token = token;
    // The tokenizer is saved without the model's config.
    settings_["eos_token"] = result_.chat_extras.tokens["eos_token"] =
        result_.bytes_of_token[token];
  }

  void read_template_files() {
    constexpr const char* kForTools = "additional_chat_templates/tool_use.jinja";
    if (has("chat_template.jinja")) {
      result_.chat_template.source = keep("chat_template.jinja");
      result_.chat_extras.tool_template.clear();
    }
    if (has(kForTools)) result_.chat_extras.tool_template = keep(kForTools);
  }

  const std::string folder_;
  const TokenizerRules rules_;
  const TokenizerFiles given_;  // in place of the folder
  Json document_;
  Json settings_ = Json::object();
  bool map_overrules_settings_ = false;
  Json model_;
  BpeDefinition result_;
};

}  // namespace
}  // namespace tokenizer_json

BpeDefinition read_bpe_definition(const std::string& folder, TokenizerRules rules) {
  return tokenizer_json::FolderReader(folder, rules).read();
}

BpeDefinition bpe_definition_from(TokenizerFiles files) {
  return tokenizer_json::FolderReader(std::move(files)).read();
}

}  // namespace lockstep

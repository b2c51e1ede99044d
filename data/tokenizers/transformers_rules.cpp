// transformers does not take tokenizer.json as it is. A tokenizer class keeps the file's
// vocabulary, merges, added tokens and post-processor, and builds the other stages anew.
#include "data/tokenizers/tokenizer_json.hpp"

namespace lockstep::tokenizer_json {
namespace {

constexpr const char* kPlainClass = "PreTrainedTokenizerFast";  // takes the file as it is
constexpr const char* kEndOfText = "<|endoftext|>";
constexpr const char* kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kQwen35Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

struct ClassOfModel {
  const char* name;
  bool overrules_folder = false;
};

const std::map<std::string, ClassOfModel>& classes_of_models() {
  static const std::map<std::string, ClassOfModel> by_type{
      {"bert", {"BertTokenizer"}},
      {"distilbert", {"BertTokenizer"}},
      {"electra", {"BertTokenizer"}},
      {"gpt2", {"GPT2Tokenizer"}},
      {"gpt_neox", {"GPTNeoXTokenizer"}},
      {"olmo", {"GPTNeoXTokenizer"}},
      {"olmoe", {"GPTNeoXTokenizer"}},
      {"gemma2", {"GemmaTokenizer"}},
      {"gemma3", {"GemmaTokenizer"}},
      {"gemma3_text", {"GemmaTokenizer"}},
      {"qwen2", {"Qwen2Tokenizer", true}},
      {"qwen3", {"Qwen2Tokenizer"}},
      {"qwen3_moe", {"Qwen2Tokenizer"}},
      {"qwen3_5", {"Qwen3_5Tokenizer", true}},
      {"qwen3_5_text", {"Qwen3_5Tokenizer"}},
      {"phi3", {kPlainClass, true}},
      {"mistral", {kPlainClass, true}},
      {"ministral", {kPlainClass, true}},
      {"mixtral", {kPlainClass, true}},
      {"granite", {kPlainClass, true}},
      {"granitemoehybrid", {kPlainClass, true}},
      {"olmo2", {kPlainClass, true}},
      {"olmo3", {kPlainClass, true}}};
  return by_type;
}

std::string without_fast(const std::string& name) {
  return name.ends_with("Fast") ? name.substr(0, name.size() - 4) : name;
}

std::string choose_class(const Json& document, const Json& settings, const Json& model) {
  std::string declared = text_of(settings, "tokenizer_class");
  if (declared.empty()) declared = text_of(model, "tokenizer_class");
  const auto own = classes_of_models().find(text_of(model, "model_type"));
  if (own != classes_of_models().end()) {
    const auto [name, overrules] = own->second;
    if (declared.empty() || overrules) return name;
  }
  const bool is_mislabelled = without_fast(declared) == "LlamaTokenizer" && is_byte_level(document);
  return is_mislabelled ? kPlainClass : without_fast(declared);
}

Json byte_level(bool adds_space, bool splits) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", adds_space},
          {"trim_offsets", true},
          {"use_regex", splits}};
}

Json replace_stage(const char* from, const char* to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

Json split_stage(const char* type, const char* pattern, const char* behavior) {
  return {
      {"type", "Split"}, {"pattern", {{type, pattern}}}, {"behavior", behavior}, {"invert", false}};
}

/// What a class builds, and the names that it gives the special tokens unless the settings do.
struct Rebuilt {
  Json normalizer;
  Json pre_tokenizer;
  Json decoder;
  Json tokens;
  bool has_byte_fallback = false;
};

Rebuilt sentence_piece_class(bool is_gemma, const Json& settings) {
  Json decoders = {replace_stage("▁", " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  Rebuilt rebuilt{.has_byte_fallback = true};
  if (is_gemma) {
    rebuilt.normalizer = replace_stage(" ", "▁");
    rebuilt.pre_tokenizer = split_stage("String", " ", "MergedWithPrevious");
    rebuilt.tokens = {{"unk_token", "<unk>"},
                      {"bos_token", "<bos>"},
                      {"eos_token", "<eos>"},
                      {"pad_token", "<pad>"},
                      {"mask_token", "<mask>"}};
  } else {
    const bool adds_space = flag(settings, "add_prefix_space", true);
    const char* scheme = !adds_space ? "never" : flag(settings, "legacy") ? "always" : "first";
    rebuilt.pre_tokenizer = {
        {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", false}};
    rebuilt.tokens = {{"unk_token", "<unk>"}, {"bos_token", "<s>"}, {"eos_token", "</s>"}};
    if (adds_space)
      decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  rebuilt.decoder = {{"type", "Sequence"}, {"decoders", decoders}};
  return rebuilt;
}

/// Nothing for a class that takes the file as it is.
std::optional<Rebuilt> rebuilt_by(const std::string& name, const Json& settings) {
  if (name == "LlamaTokenizer" || name == "CodeLlamaTokenizer" || name == "GemmaTokenizer")
    return sentence_piece_class(name[0] == 'G', settings);
  const bool is_qwen = name == "Qwen2Tokenizer" || name == "Qwen3_5Tokenizer";
  if (!is_qwen && name != "GPT2Tokenizer" && name != "GPTNeoXTokenizer") return std::nullopt;
  Rebuilt rebuilt{.pre_tokenizer = byte_level(flag(settings, "add_prefix_space"), !is_qwen),
                  .decoder = byte_level(true, true)};
  rebuilt.tokens = {{"unk_token", kEndOfText},
                    {"eos_token", kEndOfText},
                    {is_qwen ? "pad_token" : "bos_token", kEndOfText}};
  if (name != "GPT2Tokenizer") rebuilt.normalizer = {{"type", "NFC"}};
  if (name == "GPTNeoXTokenizer") rebuilt.tokens["pad_token"] = "<|padding|>";
  if (is_qwen) {
    const Json words =
        split_stage("Regex", name == "Qwen2Tokenizer" ? kQwen2Words : kQwen35Words, "Isolated");
    rebuilt.pre_tokenizer = {{"type", "Sequence"},
                             {"pretokenizers", Json::array({words, rebuilt.pre_tokenizer})}};
  }
  return rebuilt;
}

/// Adds tokens as `tokenizers` does: a name keeps the id that it has, and a new one takes the next.
class TokenAdder {
 public:
  explicit TokenAdder(Json& document)
      : vocabulary_(document.at("model").at("vocab")), list_(document["added_tokens"]) {
    if (list_.is_null()) list_ = Json::array();
    next_id_ = std::ssize(vocabulary_);
    for (size_t place = 0; place < list_.size(); ++place) {
      places_[text_of(list_[place], "content")] = place;
      next_id_ = std::max<int64_t>(next_id_, token_from(list_[place].at("id")) + 1);
    }
  }

  bool knows(const std::string& name) const {
    return places_.contains(name) || vocabulary_.contains(name);
  }
  Json id_of(const std::string& name) const { return list_.at(places_.at(name)).at("id"); }

  /// `token` is a name, or an object with flags.
  void put(const Json& token, bool is_special) {
    const std::string name = name_in(token);
    if (name.empty()) return;
    if (places_.emplace(name, list_.size()).second) {
      list_.push_back({{"id", vocabulary_.contains(name) ? vocabulary_.at(name)
                                                         : Json(static_cast<uint64_t>(next_id_++))},
                       {"content", name}});
    }
    Json& entry = list_[places_.at(name)];
    entry["special"] = is_special;
    entry["normalized"] = flag(token, "normalized", !is_special);
    for (const char* key : {"single_word", "lstrip", "rstrip"}) entry[key] = flag(token, key);
  }

  void put_if_new(const Json& token) {
    if (!places_.contains(name_in(token))) put(token, true);
  }

 private:
  const Json& vocabulary_;
  Json& list_;
  std::map<std::string, size_t> places_;
  int64_t next_id_ = 0;
};

void add_listed_tokens(TokenAdder& adder, const Json& settings) {
  std::map<int64_t, Json> by_id;
  for (const auto& [id, token] : member(settings, "added_tokens_decoder").items())
    by_id[std::atoll(id.c_str())] = token;
  for (const auto& [id, token] : by_id) adder.put(token, flag(token, "special"));
  for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                          "cls_token", "mask_token"}) {
    adder.put_if_new(member(settings, key));
  }
  for (const auto& [key, token] : settings.items()) {
    if (key.ends_with("_token") && (token.is_string() || token.is_object()))
      adder.put_if_new(token);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : member(settings, key)) adder.put_if_new(token);
  }
}

/// For a tokenizer without tokenizer.json, whose settings say whether a text gets a start token.
Json start_processor(const std::string& name, const Json& id) {
  const auto piece = [](const char* type, const std::string& id_of_piece) {
    return Json{{type, {{"id", id_of_piece}, {"type_id", 0}}}};
  };
  const Json start = piece("SpecialToken", name);
  return {{"type", "TemplateProcessing"},
          {"single", Json::array({start, piece("Sequence", "A")})},
          {"pair", Json::array({start, piece("Sequence", "A"), start, piece("Sequence", "B")})},
          {"special_tokens",
           {{name, {{"id", name}, {"ids", Json::array({id})}, {"tokens", Json::array({name})}}}}}};
}

bool is_bert_class(const std::string& name) {
  return name == "BertTokenizer" || name == "DistilBertTokenizer" || name == "ElectraTokenizer";
}

void apply_word_piece_rules(Json& document, Json& settings, const Json& model) {
  const bool is_bert = is_bert_class(choose_class(document, settings, model));
  TokenAdder adder(document);
  if (!is_bert) return add_listed_tokens(adder, settings);
  settings.emplace("tokenizer_class", "BertTokenizer");
  for (const auto& [key, name] : {std::pair{"unk_token", "[UNK]"},
                                  {"sep_token", "[SEP]"},
                                  {"pad_token", "[PAD]"},
                                  {"cls_token", "[CLS]"},
                                  {"mask_token", "[MASK]"}}) {
    if (adder.knows(name)) settings.emplace(key, name);
  }
  add_listed_tokens(adder, settings);
  document["normalizer"] = {
      {"type", "BertNormalizer"},
      {"clean_text", true},
      {"handle_chinese_chars", flag(settings, "tokenize_chinese_chars", true)},
      {"strip_accents", member(settings, "strip_accents")},
      {"lowercase", flag(settings, "do_lower_case", true)}};
  document["pre_tokenizer"] = {{"type", "BertPreTokenizer"}};
  document["decoder"] = {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}};
  const std::string start = name_in(member(settings, "cls_token"));
  const std::string end = name_in(member(settings, "sep_token"));
  if (start.empty() || end.empty()) refuse("a BertTokenizer without [CLS] and [SEP]");
  document["post_processor"] = {{"type", "BertProcessing"},
                                {"cls", Json::array({start, adder.id_of(start)})},
                                {"sep", Json::array({end, adder.id_of(end)})}};
}

}  // namespace

std::string unknown_class(const Json& settings) {
  const std::string name = without_fast(text_of(settings, "tokenizer_class"));
  const bool is_plain = name == "PreTrainedTokenizer" || name == "TokenizersBackend";
  return is_plain || is_bert_class(name) || rebuilt_by(name, settings) ? "" : name;
}

void apply_transformers_rules(Json& document, Json& settings, const Json& model) {
  if (is_word_piece(document)) return apply_word_piece_rules(document, settings, model);
  Json& bpe = document.at("model");
  if (!bpe.contains("merges")) return;  // no BPE, which is refused by name later
  const bool has_no_stages = !document.contains("pre_tokenizer");
  std::string name = choose_class(document, settings, model);
  if (has_no_stages && !rebuilt_by(name, settings)) name = "GPT2Tokenizer";
  const std::optional<Rebuilt> rebuilt = rebuilt_by(name, settings);
  const std::string declared = without_fast(text_of(settings, "tokenizer_class"));
  if (name != declared && (rebuilt || !declared.empty())) settings["tokenizer_class"] = name;
  // A class takes its added tokens from the settings alone, if those list any.
  if (rebuilt && settings.contains("added_tokens_decoder")) document["added_tokens"] = nullptr;
  TokenAdder adder(document);
  if (rebuilt) {
    document["normalizer"] = rebuilt->normalizer;
    document["pre_tokenizer"] = rebuilt->pre_tokenizer;
    document["decoder"] = rebuilt->decoder;
    // transformers would add a missing one, past the end of the model's embedding.
    for (const auto& [key, token] : rebuilt->tokens.items()) {
      if (adder.knows(token)) settings.emplace(key, token);
    }
    bpe["byte_fallback"] = bpe["fuse_unk"] = rebuilt->has_byte_fallback;
    bpe["ignore_merges"] = false;
    bpe["dropout"] = nullptr;
    bpe["unk_token"] =
        name == "GemmaTokenizer" ? Json(name_in(member(settings, "unk_token"))) : Json();
  }
  add_listed_tokens(adder, settings);
  const std::string start = name_in(member(settings, "bos_token"));
  if (has_no_stages && flag(settings, "add_bos_token") && !start.empty()) {
    document["post_processor"] = start_processor(start, adder.id_of(start));
  } else if (name == "GPTNeoXTokenizer" && !member(document, "post_processor").is_null()) {
    document["post_processor"] = byte_level(false, true);  // this class adds no tokens
  }
}

}  // namespace lockstep::tokenizer_json

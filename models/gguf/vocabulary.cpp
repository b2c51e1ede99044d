#include "models/gguf/vocabulary.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "data/tokenizers/bpe.hpp"
#include "data/tokenizers/builtin.hpp"
#include "data/tokenizers/editing.hpp"
#include "data/tokenizers/tokenizer_json.hpp"
#include "models/note.hpp"
#include "runtime/fail.hpp"

namespace lockstep::gguf {
namespace {

using namespace tokenizer_json;

enum TokenType : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

constexpr const char* kSpaceMark = "\u2581";

/// A way of cutting words that llama.cpp knows by name.
struct KnownSplit {
  const char* name;
  const char* stages;  // as cuts_of() spells them
  bool prefers_whole_words = false;
};

constexpr const char* kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr KnownSplit kKnownSplits[] = {
    {"gpt-2", "ByteLevel"},
    {"gpt-2", R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"},
    {"smollm", "each digit, ByteLevel"},
    {"llama-bpe", kLlama3Words, true},
    {"dbrx", kLlama3Words},
    {"qwen2",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {"qwen35",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {"gpt-4o",
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {"tekken",
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     true},
};

[[noreturn]] void refuse_tokenizer(const std::string& what) {
  fail<InputError>(
      "GGUF cannot hold this tokenizer, since llama.cpp has none with {:.400}. Export to a folder "
      "instead.",
      what);
}

std::string pattern_in(const Json& stage, const char* kind) {
  return stage.contains("pattern") ? text_of(stage.at("pattern"), kind) : "";
}

std::string cuts_of(const Json& document) {
  std::vector<std::string> cuts;
  for (const Json* stage : stages_of(document, "pre_tokenizer", "pretokenizers")) {
    const std::string type = text_of(*stage, "type");
    // The known patterns match all of a text, so keeping their matches is isolating them.
    const bool isolates =
        text_of(*stage, "behavior") == (flag(*stage, "invert") ? "Removed" : "Isolated");
    if (type == "ByteLevel" && !flag(*stage, "add_prefix_space", true)) {
      if (flag(*stage, "use_regex", true)) cuts.push_back(type);
    } else if (type == "Digits" && flag(*stage, "individual_digits")) {
      cuts.emplace_back("each digit");
    } else if (type == "Split" && isolates && !pattern_in(*stage, "Regex").empty()) {
      cuts.push_back(pattern_in(*stage, "Regex"));
    } else {
      cuts.push_back(stage->dump());
    }
  }
  return fmt::to_string(fmt::join(cuts, ", "));
}

std::pair<std::string, std::string> halves_of(const Json& merge) {
  if (!merge.is_string()) return {merge.at(0).get<std::string>(), merge.at(1).get<std::string>()};
  const auto& both = merge.get_ref<const std::string&>();
  return {both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1)};
}

class VocabularyWriter {
 public:
  VocabularyWriter(const BpeDefinition& definition, int64_t rows, Metadata& metadata)
      : definition_(definition),
        document_(Json::parse(definition.files.at("tokenizer.json"))),
        model_(document_.at("model")),
        tokens_(rows),
        types_(rows, kUnused),
        metadata_(metadata) {}

  void write(const std::vector<Token>& stops) {
    for (size_t id = 0; id < tokens_.size(); ++id) tokens_[id] = fmt::format("[PAD{}]", id);
    for (const auto& [spelling, id] : model_.at("vocab").get_ref<const Json::object_t&>())
      name(token_from(id), spelling, kNormal);
    name_added_tokens();
    is_byte_level(document_) ? describe_byte_level() : describe_sentencepiece();
    metadata_.texts("tokenizer.ggml.tokens", tokens_);
    metadata_.integers("tokenizer.ggml.token_type", types_);
    describe_ends(stops);
    describe_templates();
    note_stripping_tokens();
  }

 private:
  /// A tokenizer may have more tokens than its model, which then never sees the last.
  void name(Token token, const std::string& text, TokenType type) {
    if (token >= std::ssize(tokens_)) return;
    tokens_[token] = text;
    types_[token] = type;
    ids_[text] = token;
  }

  void name_added_tokens() {
    for (const Json& entry : member(document_, "added_tokens")) {
      const std::string text = text_of(entry, "content");
      const bool is_special = flag(entry, "special");
      // Such as Gemma's runs of spaces, which merges make.
      if (!is_special && !is_byte_level(document_) && ids_.contains(text) &&
          text.find(kSpaceMark) != std::string::npos)
        continue;
      name(token_from(entry.at("id")), text, is_special ? kControl : kUserDefined);
      if (flag(entry, "lstrip") || flag(entry, "rstrip") || flag(entry, "single_word"))
        stripping_.push_back(text);
    }
  }

  void describe_byte_level() {
    for (const Json* stage : stages_of(document_, "normalizer", "normalizers")) {
      if (text_of(*stage, "type") != "NFC") refuse_tokenizer("the normalizer " + stage->dump());
      note(
          "llama.cpp does not bring text to Unicode's form NFC as this tokenizer does, so text "
          "with separate accents gets other ids there.");
    }
    std::vector<std::string> merges;
    for (const Json& merge : model_.at("merges")) {
      const auto [left, right] = halves_of(merge);
      merges.push_back(left + " " + right);
    }
    metadata_.text("tokenizer.ggml.model", "gpt2");
    metadata_.text("tokenizer.ggml.pre", split_name(merges.empty()));
    metadata_.texts("tokenizer.ggml.merges", merges);
  }

  std::string split_name(bool has_no_merges) const {
    const std::string cuts = cuts_of(document_);
    if (cuts.empty() && has_no_merges) return "gpt-2";  // bytes, which any cut leaves alike
    const bool whole_words = flag(model_, "ignore_merges");
    for (const KnownSplit& known : kKnownSplits) {
      if (cuts == known.stages && whole_words == known.prefers_whole_words) return known.name;
    }
    refuse_tokenizer(fmt::format("{}the pre-tokenizer {}", whole_words ? "ignore_merges and " : "",
                                 cuts.empty() ? "left out" : cuts));
  }

  /// Whether a space goes before a text. It refuses stages that do more than mark spaces.
  bool adds_space_prefix() const {
    bool marks_spaces = false;
    bool prefixes = false;
    for (const Json* stage : stages_of(document_, "normalizer", "normalizers")) {
      if (text_of(*stage, "prepend") == kSpaceMark) {
        prefixes = true;
      } else if (pattern_in(*stage, "String") == " " && text_of(*stage, "content") == kSpaceMark) {
        marks_spaces = true;
      } else {
        refuse_tokenizer("the normalizer " + stage->dump());
      }
    }
    for (const Json* stage : stages_of(document_, "pre_tokenizer", "pretokenizers")) {
      if (marks_spaces && pattern_in(*stage, "String") == " ") continue;  // none is left
      if (text_of(*stage, "replacement") != kSpaceMark || flag(*stage, "split", true))
        refuse_tokenizer("the pre-tokenizer " + stage->dump());
      marks_spaces = true;
      if (text_of(*stage, "prepend_scheme") == "never" || !flag(*stage, "add_prefix_space", true))
        continue;
      prefixes = true;
      note(
          "llama.cpp puts a space before every text and after each special token. This tokenizer "
          "does not always, so the ids can differ there by that space.");
    }
    if (!marks_spaces) refuse_tokenizer("plain spaces and no ByteLevel");
    return prefixes;
  }

  /// llama.cpp joins the pair whose token scores highest, which is here that of the earliest merge.
  void describe_sentencepiece() {
    const bool prefixes = adds_space_prefix();
    for (int byte = 0; byte < 256; ++byte) {
      const auto known = ids_.find(fmt::format("<0x{:02X}>", byte));
      if (known != ids_.end()) types_[known->second] = kByte;
      const bool is_spelled =
          known != ids_.end() ||
          (byte < 0x80 && ids_.contains(std::string(1, static_cast<char>(byte))));
      if (!is_spelled || !flag(model_, "byte_fallback"))
        refuse_tokenizer("characters and no byte_fallback for all bytes");
    }
    const Json& merges = model_.at("merges");
    std::vector<float> scores(tokens_.size(), -static_cast<float>(merges.size()));
    for (auto rank = std::ssize(merges) - 1; rank >= 0; --rank) {
      const auto [left, right] = halves_of(merges.at(rank));
      if (const auto joined = ids_.find(left + right); joined != ids_.end())
        scores[joined->second] = -static_cast<float>(rank);
    }
    if (const auto unknown = ids_.find(text_of(model_, "unk_token")); unknown != ids_.end()) {
      types_[unknown->second] = kUnknown;
      metadata_.count("tokenizer.ggml.unknown_token_id", unknown->second);
    }
    metadata_.text("tokenizer.ggml.model", "llama");
    metadata_.text("tokenizer.ggml.pre", "default");
    metadata_.numbers("tokenizer.ggml.scores", scores);
    metadata_.flag("tokenizer.ggml.add_space_prefix", prefixes);
  }

  /// Templates write the end token by its name, so further stops take the two other keys.
  void describe_ends(std::vector<Token> stops) {
    if (definition_.end_token) {
      std::erase(stops, *definition_.end_token);
      stops.insert(stops.begin(), *definition_.end_token);
    }
    std::erase_if(stops, [&](Token token) { return token < 0 || token >= std::ssize(tokens_); });
    if (stops.empty()) refuse_tokenizer("no end token");
    const std::vector<std::string> keys = {"eos", "eot", "eom"};
    for (size_t i = 0; i < stops.size(); ++i) {
      if (i < keys.size()) {
        metadata_.count(fmt::format("tokenizer.ggml.{}_token_id", keys[i]), stops[i]);
      } else {
        note(fmt::format("GGUF holds three stop tokens, so {} is left out.", tokens_[stops[i]]));
      }
    }
    const auto of_template = ids_.find(definition_.chat_template.bos_token);
    metadata_.count("tokenizer.ggml.bos_token_id",
                    definition_.start_token.value_or(of_template != ids_.end() ? of_template->second
                                                                               : stops[0]));
    metadata_.flag("tokenizer.ggml.add_bos_token", definition_.start_token.has_value());
    metadata_.flag("tokenizer.ggml.add_eos_token", false);
  }

  void describe_templates() {
    if (const std::string& source = definition_.chat_template.source; !source.empty())
      metadata_.text("tokenizer.chat_template", source);
    if (definition_.chat_extras.tool_template.empty()) return;
    metadata_.text("tokenizer.chat_template.tool_use", definition_.chat_extras.tool_template);
    metadata_.texts("tokenizer.chat_templates", {"tool_use"});
  }

  /// llama.cpp lets special tokens swallow white space only in a model named so, with these tokens.
  void note_stripping_tokens() {
    if (stripping_.empty()) return;
    const auto has = [&](const char* text) { return ids_.contains(text); };
    if (std::ranges::count(stripping_, "<|end|>") > 0 && has("</s>") && has("<unk>") &&
        has("<s>") && has("<|endoftext|>"))
      return metadata_.text("general.name", "phi3");
    note(
        fmt::format("llama.cpp ignores lstrip, rstrip and single_word, so the ids around tokens "
                    "such as {} can differ there.",
                    stripping_.front()));
  }

  const BpeDefinition& definition_;
  const Json document_;
  const Json& model_;
  std::vector<std::string> tokens_;
  std::vector<int32_t> types_;
  std::unordered_map<std::string, Token> ids_;
  std::vector<std::string> stripping_;
  Metadata& metadata_;
};

}  // namespace

void describe_tokenizer(const Tokenizer& tokenizer, int64_t rows, const std::vector<Token>& stops,
                        Metadata& metadata) {
  if (is_absent(tokenizer))
    fail<InputError>(
        "a GGUF file needs a tokenizer, and this model has none. Export to a folder instead.");
  const auto as_bpe = is_byte_tokenizer(tokenizer) ? with_tokens(tokenizer, {}) : nullptr;
  const BpeDefinition* definition = bpe_definition_of(as_bpe ? *as_bpe : tokenizer);
  if (definition == nullptr) {
    fail<InputError>(
        "GGUF cannot hold the {} tokenizer. Train with data.tokenizer=bytes or a BPE tokenizer, or "
        "export to a folder.",
        cuts_between_characters(tokenizer) ? "chars" : "model's kind of");
  }
  VocabularyWriter(*definition, rows, metadata).write(stops);
}

}  // namespace lockstep::gguf

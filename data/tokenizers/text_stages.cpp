// The normalizer and the pre-tokenizer of tokenizer.json.
#include "data/tokenizers/tokenizer_json.hpp"

namespace lockstep::tokenizer_json {
namespace {

constexpr const char* kWordPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

Pattern read_pattern(const Json& stage) {
  const Json& pattern = stage.at("pattern");
  return pattern.contains("Regex") ? Pattern(text_of(pattern, "Regex"))
                                   : Pattern::literal(text_of(pattern, "String"));
}

Normalizer read_normalizer(const Json& stage) {
  const std::string type = text_of(stage, "type");
  if (type == "Lowercase") return to_lowercase();
  if (type == "Prepend") return prepending(text_of(stage, "prepend"));
  if (type == "Replace") return replacing(read_pattern(stage), text_of(stage, "content"));
  if (type == "Strip") return stripping(flag(stage, "strip_left"), flag(stage, "strip_right"));
  if (type != "NFC" && type != "NFD" && type != "NFKC" && type != "NFKD")
    refuse("the normalizer " + type);
  return to_normal_form({.composes = type.back() == 'C', .compatible = type[2] == 'K'});
}

void add_bert_normalizers(const Json& stage, std::vector<Normalizer>& normalizers) {
  const bool lowers = flag(stage, "lowercase", true);
  if (flag(stage, "clean_text", true)) normalizers.push_back(without_controls());
  if (flag(stage, "handle_chinese_chars", true))
    normalizers.push_back(spacing_chinese_characters());
  if (flag(stage, "strip_accents", lowers)) {
    normalizers.push_back(to_normal_form({}));
    normalizers.push_back(without_accents());
  }
  if (lowers) normalizers.push_back(to_lowercase());
}

Splitter::Delimiters read_behavior(const Json& stage) {
  using enum Splitter::Delimiters;
  const std::string behavior = text_of(stage, "behavior");
  if (behavior == "Removed") return removed;
  if (behavior == "MergedWithPrevious") return merged_with_previous;
  if (behavior == "MergedWithNext") return merged_with_next;
  if (behavior == "Contiguous") return contiguous;
  if (behavior != "Isolated") refuse("the Split behavior " + behavior);
  return isolated;
}

Splitter read_metaspace(const Json& stage) {
  const std::string space = text_of(stage, "replacement");
  const std::string scheme = text_of(stage, "prepend_scheme");
  const bool prepends = scheme != "never" && flag(stage, "add_prefix_space", true);
  return {
      .pattern = flag(stage, "split", true) ? std::optional(Pattern::literal(space)) : std::nullopt,
      .delimiters = Splitter::Delimiters::merged_with_next,
      .space = space,
      .prefix = prepends ? space : "",
      .prefixes_only_first = scheme == "first"};
}

Splitter read_splitter(const Json& stage) {
  const std::string type = text_of(stage, "type");
  if (type == "Split") return {read_pattern(stage), read_behavior(stage), flag(stage, "invert")};
  if (type == "Metaspace") return read_metaspace(stage);
  if (type == "Digits") return {Pattern(flag(stage, "individual_digits") ? "\\p{N}" : "\\p{N}+")};
  if (type == "Punctuation") return {Pattern(R"([\p{P}$+<=>^`|~])"), read_behavior(stage)};
  if (type == "WhitespaceSplit") return {Pattern("\\s+"), Splitter::Delimiters::removed};
  if (type == "BertPreTokenizer") {
    return {Pattern(R"([\p{P}$+<=>^`|~]|[^\s\p{P}$+<=>^`|~]+)"), Splitter::Delimiters::removed,
            true};
  }
  if (type != "ByteLevel") refuse("the pre-tokenizer " + type);
  return {.pattern =
              flag(stage, "use_regex", true) ? std::optional(Pattern(kWordPattern)) : std::nullopt,
          .prefix = flag(stage, "add_prefix_space", true) ? " " : ""};
}

}  // namespace

void read_text_stages(const Json& document, BpeDefinition& definition) {
  for (const Json* stage : stages_of(document, "normalizer", "normalizers")) {
    if (text_of(*stage, "type") == "BertNormalizer") {
      add_bert_normalizers(*stage, definition.normalizers);
    } else {
      definition.normalizers.push_back(read_normalizer(*stage));
    }
  }
  bool has_bytes = false;
  for (const Json* stage : stages_of(document, "pre_tokenizer", "pretokenizers")) {
    const std::string type = text_of(*stage, "type");
    if (has_bytes) refuse("the pre-tokenizer " + type + " after ByteLevel");
    has_bytes = type == "ByteLevel";
    definition.splitters.push_back(read_splitter(*stage));
  }
}

}  // namespace lockstep::tokenizer_json

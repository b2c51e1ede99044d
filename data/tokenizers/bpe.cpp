#include "data/tokenizers/bpe.hpp"

#include <algorithm>
#include <filesystem>

#include "data/tokenizers/checks.hpp"
#include "runtime/io/file.hpp"

namespace lockstep {
namespace {

std::vector<Token> encode_joined(const BpeDefinition& definition,
                                 const std::vector<TextPart>& parts, const EncodeOptions& options) {
  std::string text;
  std::vector<size_t> ends;
  ends.reserve(parts.size());
  for (const TextPart& part : parts) ends.push_back((text += part.text).size());
  const auto allows_special = [&](size_t begin, size_t end) {
    const auto part = std::ranges::upper_bound(ends, begin) - ends.begin();
    return parts[part].has_special_tokens && end <= ends[part];
  };
  return encode_bpe(definition, text, allows_special, options);
}

std::string text_of_tokens(const BpeDefinition& definition, std::span<const Token> tokens) {
  std::string bytes;
  for (const Token token : tokens) {
    check_token(token, std::ssize(definition.bytes_of_token));
    bytes += definition.bytes_of_token[token];
  }
  return utf8::repaired(bytes);
}

class BpeTokenizer : public Tokenizer {
 public:
  explicit BpeTokenizer(BpeDefinition definition) : definition_(std::move(definition)) {}

  const BpeDefinition& definition() const { return definition_; }
  int64_t vocab_size() const override { return std::ssize(definition_.bytes_of_token); }
  std::optional<Token> start_token() const override { return definition_.start_token; }
  std::optional<Token> end_token() const override { return definition_.end_token; }
  ChatTemplate chat_template() const override { return definition_.chat_template; }

  std::vector<Token> encode(std::string_view text) const override {
    return encode_bpe(definition_, text, [](size_t, size_t) { return false; });
  }
  std::vector<Token> encode_parts(const std::vector<TextPart>& parts) const override {
    return encode_joined(definition_, parts, {});
  }
  std::string decode(std::span<const Token> tokens) const override {
    const std::string text = text_of_tokens(definition_, tokens);
    return text.substr(definition_.drops_leading_space && text.starts_with(' ') ? 1 : 0);
  }
  void save(const std::string& folder) const override {
    save_tokenizer_files(definition_.files, folder);
  }

 private:
  BpeDefinition definition_;
};

}  // namespace

void save_tokenizer_files(const TokenizerFiles& files, const std::string& folder) {
  for (const auto& [name, content] : files) {
    const std::filesystem::path path = std::filesystem::path(folder) / name;
    if (name.find('/') != std::string::npos) make_folders(path.parent_path());
    replace_file(path, content);
  }
}

std::shared_ptr<Tokenizer> bpe_tokenizer(BpeDefinition definition) {
  return std::make_shared<BpeTokenizer>(std::move(definition));
}

const BpeDefinition* bpe_definition_of(const Tokenizer& tokenizer) {
  const auto* bpe = dynamic_cast<const BpeTokenizer*>(&tokenizer);
  return bpe != nullptr ? &bpe->definition() : nullptr;
}

std::vector<Token> encode_continuation(const Tokenizer& tokenizer,
                                       const std::vector<TextPart>& parts) {
  const BpeDefinition* definition = bpe_definition_of(tokenizer);
  return definition != nullptr ? encode_joined(*definition, parts, {.starts_document = false})
                               : tokenizer.encode_parts(parts);
}

std::string decode_continuation(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  const BpeDefinition* definition = bpe_definition_of(tokenizer);
  return definition != nullptr ? text_of_tokens(*definition, tokens) : tokenizer.decode(tokens);
}

std::string first_special_name(const Tokenizer& tokenizer, std::string_view text) {
  const BpeDefinition* definition = bpe_definition_of(tokenizer);
  std::string name;
  if (definition == nullptr || definition->splits_special_tokens) return name;
  definition->raw_tokens.split(text, [&](size_t begin, size_t end) {
    if (name.empty()) name = text.substr(begin, end - begin);
    return false;
  });
  return name;
}

std::string identity_of(const Tokenizer& tokenizer) {
  std::string identity = std::to_string(tokenizer.vocab_size());
  if (const BpeDefinition* definition = bpe_definition_of(tokenizer)) {
    for (const auto& [name, content] : definition->files) identity.append(name).append(content);
    return identity + std::to_string(tokenizer.end_token().value_or(-1));
  }
  for (Token token = 0; token < tokenizer.vocab_size() && !is_absent(tokenizer); ++token) {
    identity += tokenizer.decode({&token, 1});
  }
  return identity;
}

int64_t count_lost_bytes(const Tokenizer& tokenizer, std::string_view text) {
  const BpeDefinition* definition = bpe_definition_of(tokenizer);
  if (definition == nullptr || definition->words.loses_nothing()) return 0;
  std::string words(definition->normalised({text}).view().bytes);
  const auto replaces_spaces = [](const Splitter& splitter) { return !splitter.space.empty(); };
  if (std::ranges::any_of(definition->splitters, replaces_spaces)) std::erase(words, ' ');
  return definition->words.count_bytes_without_token(words);
}

}  // namespace lockstep

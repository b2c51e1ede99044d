#include "data/tokenizers/bpe.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>

#include "data/tokenizers/checks.hpp"
#include "runtime/io/file.hpp"

namespace lockstep {
namespace {

/// utf8proc sorts the marks on a letter in quadratic time.
void refuse_heaps_of_marks(std::string_view text) {
  constexpr int kMaxMarks = 256;
  for (int marks = 0; !text.empty();) {
    const auto code = static_cast<utf8proc_int32_t>(take_character(text));
    const utf8proc_category_t category = utf8proc_category(code);
    const bool is_mark = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC;
    marks = is_mark ? marks + 1 : 0;
    if (marks <= kMaxMarks) continue;
    fail<InputError>("the text has over {} combining marks on one letter. Remove them.", kMaxMarks);
  }
}

void append_in_form(std::string& result, std::string_view text, NormalForm form) {
  refuse_heaps_of_marks(text);
  const int options = UTF8PROC_STABLE | (form.composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (form.compatible ? UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &mapped, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  if (length < 0) fail<InputError>("cannot normalise the text: {}.", utf8proc_errmsg(length));
  result.append(reinterpret_cast<const char*>(mapped), length);
}

/// Nothing combines with an ASCII character after it, so only the runs of other characters need
/// work, each with the character before it.
std::string in_form(std::string_view text, NormalForm form) {
  const auto is_ascii = [](char byte) { return static_cast<unsigned char>(byte) < 0x80; };
  std::string result;
  result.reserve(text.size());
  for (const auto* at = text.begin(); at != text.end();) {
    const auto* run = std::find_if_not(at, text.end(), is_ascii);
    const auto* end = std::find_if(run, text.end(), is_ascii);
    if (run != at && run != end) --run;
    result.append(at, run);
    if (run != end) append_in_form(result, {run, end}, form);
    at = end;
  }
  return result;
}

/// The state of one call.
class Encoder {
 public:
  explicit Encoder(const BpeDefinition& definition) : definition_(definition) {
    for (const Splitter& splitter : definition.splitters) {
      searchers_.emplace_back();
      if (splitter.pattern) searchers_.back().emplace(*splitter.pattern);
    }
  }

  std::vector<Token> run(std::string_view text, const AddedTokens::Permission& allows_special) && {
    for (std::string_view rest = text; !rest.empty();) take_character(rest);
    for (const auto& [piece, token] : definition_.raw_tokens.split(text, allows_special)) {
      add_normalised(definition_.normal_forms.empty()
                         ? piece
                         : std::string_view(definition_.normalised(piece)));
      if (token) tokens_.push_back(*token);
    }
    return std::move(tokens_);
  }

 private:
  void add_normalised(std::string_view text) {
    for (const auto& [piece, token] : definition_.normalised_tokens.split(text, {})) {
      add_words(piece, 0);
      if (token) tokens_.push_back(*token);
    }
  }

  void add_words(std::string_view text, size_t stage) {
    if (text.empty()) return;
    if (stage == searchers_.size()) {
      definition_.words.encode(text, scratch_, tokens_);
      return;
    }
    const Splitter& splitter = definition_.splitters[stage];
    if (splitter.adds_leading_space && text[0] != ' ') {
      add_words(std::string(" ").append(text), stage);
      return;
    }
    const auto& searcher = searchers_[stage];
    size_t done = 0;
    while (const auto match = searcher ? searcher->find(text, done) : std::nullopt) {
      const size_t begin = match->data() - text.data();
      if (splitter.keeps_rest) add_words(text.substr(done, begin - done), stage + 1);
      if (splitter.keeps_matches) add_words(*match, stage + 1);
      done = begin + match->size();
    }
    if (splitter.keeps_rest) add_words(text.substr(done), stage + 1);
  }

  const BpeDefinition& definition_;
  std::vector<std::optional<Pattern::Searcher>> searchers_;  // by stage
  WordModel::Scratch scratch_;
  std::vector<Token> tokens_;
};

class BpeTokenizer : public Tokenizer {
 public:
  explicit BpeTokenizer(BpeDefinition definition) : definition_(std::move(definition)) {}

  int64_t vocab_size() const override { return std::ssize(definition_.bytes_of_token); }
  std::optional<Token> start_token() const override { return definition_.start_token; }
  std::optional<Token> end_token() const override { return definition_.end_token; }
  ChatTemplate chat_template() const override { return definition_.chat_template; }

  std::vector<Token> encode(std::string_view text) const override {
    return Encoder(definition_).run(text, [](size_t, size_t) { return false; });
  }

  std::vector<Token> encode_parts(const std::vector<TextPart>& parts) const override {
    std::string text;
    std::vector<size_t> ends;
    for (const TextPart& part : parts) ends.push_back((text += part.text).size());
    return Encoder(definition_).run(text, [&](size_t begin, size_t end) {
      const auto part = std::upper_bound(ends.begin(), ends.end(), begin) - ends.begin();
      return parts[part].has_special_tokens && end <= ends[part];
    });
  }

  std::string decode(std::span<const Token> tokens) const override {
    std::string bytes;
    for (const Token token : tokens) {
      check_token(token, vocab_size());
      bytes += definition_.bytes_of_token[token];
    }
    return utf8::repaired(bytes);
  }

  void save(const std::string& folder) const override {
    save_tokenizer_files(definition_.files, folder);
  }

  int64_t count_lost_bytes(std::string_view text) const {
    if (definition_.words.has_every_byte()) return 0;
    return definition_.words.count_bytes_without_token(definition_.normalised(text));
  }

 private:
  BpeDefinition definition_;
};

}  // namespace

void save_tokenizer_files(const TokenizerFiles& files, const std::string& folder) {
  for (const auto& [name, content] : files)
    replace_file(fmt::format("{}/{}", folder, name), content);
}

std::string BpeDefinition::normalised(std::string_view text) const {
  std::string result(text);
  for (const NormalForm form : normal_forms) result = in_form(result, form);
  return result;
}

int64_t count_lost_bytes(const Tokenizer& tokenizer, std::string_view text) {
  const auto* bpe = dynamic_cast<const BpeTokenizer*>(&tokenizer);
  return bpe == nullptr ? 0 : bpe->count_lost_bytes(text);
}

std::shared_ptr<Tokenizer> bpe_tokenizer(BpeDefinition definition) {
  return std::make_shared<BpeTokenizer>(std::move(definition));
}

}  // namespace lockstep

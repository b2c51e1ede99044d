#include "data/tokenizers/encoder.hpp"

#include <numeric>

#include "data/tokenizers/checks.hpp"

namespace lockstep {
namespace {

/// The state of one call.
class Encoder {
 public:
  Encoder(const BpeDefinition& definition, const EncodeOptions& options)
      : definition_(definition), ranges_(options.ranges), is_at_start_(options.starts_document) {
    for (const Splitter& splitter : definition.splitters) {
      searchers_.emplace_back();
      if (splitter.pattern) searchers_.back().emplace(*splitter.pattern);
    }
  }

  std::vector<Token> run(std::string_view text, const AddedTokens::Permission& allows_special) && {
    for (std::string_view rest = text; !rest.empty();) take_character(rest);
    std::vector<uint32_t> sources(ranges_ != nullptr ? text.size() : 0);
    std::iota(sources.begin(), sources.end(), 0);
    const AlignedView whole{text, sources.empty() ? nullptr : sources.data()};
    for (const AddedTokens::Piece& piece : definition_.raw_tokens.split(text, allows_special)) {
      const AlignedView raw = whole.narrowed(piece.text);
      add_normalised(definition_.normalizers.empty() ? raw : definition_.normalised(raw).view());
      if (piece.token) add_whole(*piece.token, whole.narrowed(piece.name));
    }
    return std::move(tokens_);
  }

 private:
  void add_normalised(const AlignedView& text) {
    for (const AddedTokens::Piece& piece : definition_.normalised_tokens.split(text.bytes, {})) {
      add_words(text.narrowed(piece.text), 0);
      if (piece.token) add_whole(*piece.token, text.narrowed(piece.name));
    }
  }

  void add_whole(Token token, const AlignedView& name) {
    tokens_.push_back(token);
    add_range(name);
    is_at_start_ = false;
  }

  void add_range(const AlignedView& text) {
    if (ranges_ != nullptr)
      ranges_->push_back({text.sources[0], size_t{text.sources[text.bytes.size() - 1]} + 1});
  }

  void add_word(const AlignedView& word) {
    definition_.words.encode(word.bytes, scratch_, tokens_);
    is_at_start_ = false;
    const std::vector<int32_t>& begins = scratch_.begins;
    for (size_t i = 0; ranges_ != nullptr && i < begins.size(); ++i) {
      add_range(word.slice(begins[i], i + 1 < begins.size() ? begins[i + 1] : word.bytes.size()));
    }
  }

  void add_words(const AlignedView& text, size_t stage) {
    if (text.bytes.empty()) return;
    if (stage == searchers_.size()) return add_word(text);
    const Splitter& splitter = definition_.splitters[stage];
    const bool has_prefix = text.bytes.starts_with(splitter.prefix) || text.bytes[0] == ' ';
    const bool takes_prefix = !has_prefix && (is_at_start_ || !splitter.prefixes_only_first);
    if (!takes_prefix && splitter.space.empty()) return split(text, stage);
    AlignedText changed;
    if (takes_prefix) changed.append_for(splitter.prefix, text.slice(0, 1));
    size_t done = 0;
    for (size_t at = 0; !splitter.space.empty() && at < text.bytes.size(); ++at) {
      if (text.bytes[at] != ' ') continue;
      changed.append(text.slice(done, at));
      changed.append_for(splitter.space, text.slice(at, at + 1));
      done = at + 1;
    }
    changed.append(text.slice(done));
    split(changed.view(), stage);
  }

  /// Whether a piece joins the one before it.
  static bool joins(Splitter::Delimiters delimiters, bool follows_delimiter, bool is_delimiter) {
    using enum Splitter::Delimiters;
    if (delimiters == merged_with_previous) return is_delimiter && !follows_delimiter;
    if (delimiters == merged_with_next) return !is_delimiter && follows_delimiter;
    return delimiters == contiguous && is_delimiter == follows_delimiter;
  }

  void split(const AlignedView& text, size_t stage) {
    const Splitter& splitter = definition_.splitters[stage];
    const auto& searcher = searchers_[stage];
    if (!searcher) return add_words(text, stage + 1);
    ByteRange waiting;
    bool follows_delimiter = false;
    const auto add_piece = [&](size_t end, bool is_match) {
      if (end == waiting.end) return;
      const bool is_delimiter = is_match != splitter.is_inverted;
      if (!joins(splitter.delimiters, follows_delimiter, is_delimiter)) {
        add_words(text.slice(waiting.begin, waiting.end), stage + 1);
        waiting.begin = waiting.end;
      }
      waiting.end = end;
      if (is_delimiter && splitter.delimiters == Splitter::Delimiters::removed) waiting.begin = end;
      follows_delimiter = is_delimiter;
    };
    while (const auto match = searcher->find(text.bytes, waiting.end)) {
      const size_t begin = match->data() - text.bytes.data();
      add_piece(begin, false);
      add_piece(begin + match->size(), true);
    }
    add_piece(text.bytes.size(), false);
    add_words(text.slice(waiting.begin, waiting.end), stage + 1);
  }

  const BpeDefinition& definition_;
  std::vector<ByteRange>* ranges_;
  bool is_at_start_;
  std::vector<std::optional<Pattern::Searcher>> searchers_;  // by stage
  WordModel::Scratch scratch_;
  std::vector<Token> tokens_;
};

}  // namespace

AlignedText BpeDefinition::normalised(const AlignedView& text) const {
  AlignedText result;
  result.append(text);
  for (const Normalizer& normalizer : normalizers) result = normalizer(result.view());
  return result;
}

std::vector<Token> encode_bpe(const BpeDefinition& definition, std::string_view text,
                              const AddedTokens::Permission& allows_special,
                              const EncodeOptions& options) {
  return Encoder(definition, options).run(text, [&](size_t begin, size_t end) {
    return !definition.splits_special_tokens && allows_special(begin, end);
  });
}

}  // namespace lockstep

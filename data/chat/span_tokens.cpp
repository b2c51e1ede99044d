#include "data/chat/span_tokens.hpp"

#include <algorithm>

#include "data/text/utf8.hpp"
#include "data/tokenizers/bpe.hpp"

namespace lockstep {
namespace {

struct PlacedTokens {
  std::vector<Token> tokens;
  std::vector<ByteRange> ranges;
};

bool is_templates_own(const jinja::Text& text, size_t begin, size_t end) {
  auto span = std::ranges::upper_bound(text.spans(), begin, {}, &jinja::Text::Span::end);
  for (; span != text.spans().end() && span->begin < end; ++span) {
    if (span->origin.is_data) return false;
  }
  return true;
}

/// For a tokenizer that cannot say where its tokens stand: each stretch between two cuts by itself.
PlacedTokens encode_by_stretches(const Tokenizer& tokenizer, const jinja::Text& text,
                                 const std::vector<AnswerSpan>& answers) {
  std::set<size_t> cuts;
  for (const auto& span : text.spans()) cuts.insert(span.end);
  for (const AnswerSpan& answer : answers) cuts.insert({answer.begin, answer.end});
  for (size_t at = text.find(kNamelessEnd); at != std::string::npos;
       at = text.find(kNamelessEnd, at + 1)) {
    cuts.insert({at, at + kNamelessEnd.size()});
  }
  PlacedTokens placed;
  size_t done = 0;
  for (const size_t cut : cuts) {
    const TextPart part{std::string_view(text.bytes()).substr(done, cut - done),
                        is_templates_own(text, done, cut)};
    const std::optional<Token> end =
        part.has_special_tokens && part.text == kNamelessEnd ? tokenizer.end_token() : std::nullopt;
    for (const Token token : end ? std::vector{*end} : tokenizer.encode_parts({part}))
      placed.tokens.push_back(token);
    placed.ranges.resize(placed.tokens.size(), {done, cut});
    done = cut;
  }
  return placed;
}

}  // namespace

Document encode_rendered(const Tokenizer& tokenizer, const jinja::Text& text,
                         const std::vector<AnswerSpan>& answers) {
  const BpeDefinition* bpe = bpe_definition_of(tokenizer);
  PlacedTokens placed;
  if (bpe != nullptr) {
    const auto is_own = [&](size_t begin, size_t end) {
      return is_templates_own(text, begin, end);
    };
    placed.tokens = encode_bpe(*bpe, text.bytes(), is_own, {.ranges = &placed.ranges});
  } else {
    placed = encode_by_stretches(tokenizer, text, answers);
  }
  const auto& [tokens, ranges] = placed;
  const auto is_mark = [&](size_t i) {
    return placed.tokens[i] == tokenizer.end_token() ||
           (bpe != nullptr && bpe->special_tokens.contains(placed.tokens[i]));
  };
  const auto is_space = [&](size_t i) {
    const auto [begin, end] = placed.ranges[i];
    return utf8::without_leading(std::string_view(text.bytes()).substr(begin, end - begin),
                                 jinja::is_space)
        .empty();
  };
  Document document{tokens, std::vector<bool>(tokens.size())};
  for (const AnswerSpan& answer : answers) {
    if (!answer.is_trained) continue;
    const size_t first =
        std::ranges::upper_bound(ranges, answer.begin, {}, &ByteRange::end) - ranges.begin();
    size_t end = first;
    while (end < tokens.size() && ranges[end].begin < answer.end) ++end;
    if (end == first || !is_mark(end - 1)) {
      size_t next = end;
      while (next < tokens.size() && ranges[next].end <= answer.limit && !is_mark(next) &&
             is_space(next))
        ++next;
      if (next < tokens.size() && ranges[next].end <= answer.limit && is_mark(next)) end = next + 1;
    }
    for (size_t i = std::max<size_t>(first, 1); i < end; ++i) document.is_target[i] = true;
  }
  return document;
}

}  // namespace lockstep

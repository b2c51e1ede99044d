#include "data/corpus/text_chunks.hpp"

#include <algorithm>
#include <utility>

#include "data/tokenizers/bpe.hpp"
#include "data/tokenizers/builtin.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

constexpr size_t kChunkBytes = 128 << 10;
constexpr size_t kOverlapBytes = 512;  // far more than a token has

size_t start_of_character(std::string_view text, size_t at) {
  while (at > 0 && at < text.size() && (text[at] & 0xC0) == 0x80) --at;
  return at;
}

/// Where white space begins, or after a full stop of a script without spaces. No pattern for words
/// looks back past such a place.
bool ends_word(std::string_view text, size_t at) {
  const auto is_space = [](char byte) { return byte == ' ' || byte == '\n' || byte == '\t'; };
  if (is_space(text[at])) return static_cast<unsigned char>(text[at - 1]) > ' ';
  return text[at - 1] == '\n' || text.substr(0, at).ends_with("。");
}

}  // namespace

std::vector<Token> TextChunks::encode(std::string_view text) const {
  try {
    return tokenizer_.encode_parts({{text, has_special_tokens_}});
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", path(), error.what());
  }
}

std::vector<Token> TextChunks::tokens_of(const TextChunk& chunk) const {
  std::vector<Token> tokens = encode(chunk.text);
  tokens.erase(tokens.begin(), tokens.begin() + static_cast<int64_t>(
                                                    std::min(chunk.overlap_tokens, tokens.size())));
  return tokens;
}

std::optional<TextChunk> TextChunks::try_cut(size_t cut) {
  const std::string_view text = open_.text;
  const size_t begin = start_of_character(text, cut - kOverlapBytes);
  const size_t end = start_of_character(text, cut + kOverlapBytes);
  // Within a long run of white space, the words depend on where it began.
  if (text.substr(begin, cut - begin).find_first_not_of(" \t\n") == std::string_view::npos)
    return {};
  const std::vector<Token> before = encode(text.substr(begin, cut - begin));
  const std::vector<Token> across = encode(text.substr(begin, end - begin));
  if (std::ranges::mismatch(before, across).in1 != before.end()) return {};
  TextChunk rest{std::string(text.substr(begin)), cut - begin, before.size()};
  open_.text.resize(cut);
  return std::exchange(open_, std::move(rest));
}

std::optional<TextChunk> TextChunks::next() {
  constexpr int kTriesInBlock = 8;
  const bool cuts_anywhere = cuts_between_characters(tokenizer_);
  for (size_t searched = kChunkBytes; stream_.read(open_.text);) {
    if (open_.text.size() < kChunkBytes + 2 * kOverlapBytes) continue;
    if (cuts_anywhere) return std::exchange(open_, {});
    if (bpe_definition_of(tokenizer_) == nullptr) continue;  // a user's own sees the whole text
    const size_t last = open_.text.size() - kOverlapBytes;
    int tries = 0;
    for (size_t cut = last; cut > searched && tries < kTriesInBlock; --cut) {
      if (!ends_word(open_.text, cut)) continue;
      if (std::optional<TextChunk> chunk = try_cut(cut)) return chunk;
      ++tries;
    }
    searched = last;
  }
  if (open_.text.size() == open_.overlap_bytes) return std::nullopt;
  return std::exchange(open_, {});
}

}  // namespace lockstep

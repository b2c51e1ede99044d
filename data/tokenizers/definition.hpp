// A BPE or WordPiece tokenizer, in the stages of Hugging Face's `tokenizers`.
#pragma once

#include <map>
#include <set>

#include "data/tokenizers/added_tokens.hpp"
#include "data/tokenizers/normalizers.hpp"
#include "data/tokenizers/word_model.hpp"

namespace lockstep {

/// Contents by name.
using TokenizerFiles = std::map<std::string, std::string>;
inline constexpr int64_t kMaxTokenizerFileBytes = 256 << 20;

/// One stage of cutting text into words. It works on each piece of the stage before.
struct Splitter {
  /// What becomes of the delimiters, which are the pattern's matches, or if inverted the rest.
  enum class Delimiters : uint8_t {
    isolated,
    removed,
    merged_with_previous,
    merged_with_next,
    contiguous
  };
  std::optional<Pattern> pattern;  // none leaves the piece whole
  Delimiters delimiters = Delimiters::isolated;
  bool is_inverted = false;
  std::string space;  // takes the place of each space first, unless it is empty
  /// Then goes before a piece that does not start with it.
  std::string prefix;
  bool prefixes_only_first = false;  // the piece that starts the text
};

/// What chat templates are told of a tokenizer besides Tokenizer::chat_template().
struct ChatExtras {
  std::string tool_template;                  // for chats with tools, if there is one
  std::map<std::string, std::string> tokens;  // such as eos_token
};

struct BpeDefinition {
  AddedTokens raw_tokens;  // found before normalising
  std::vector<Normalizer> normalizers;
  AddedTokens normalised_tokens;  // found after it
  std::vector<Splitter> splitters;
  WordModel words;
  std::set<Token> added_tokens;
  std::set<Token> special_tokens;      // among those
  bool splits_special_tokens = false;  // their names are plain text everywhere

  std::vector<std::string> bytes_of_token;
  bool drops_leading_space = false;  // in decoding

  std::optional<Token> start_token;
  std::optional<Token> end_token;
  ChatTemplate chat_template;
  ChatExtras chat_extras;
  std::string unknown_class;  // of transformers, which may rebuild the stages in its own way
  TokenizerFiles files;       // to save

  AlignedText normalised(const AlignedView& text) const;
};

enum class TokenizerRules : uint8_t {
  transformers,  // which rebuilds and extends what tokenizer.json says
  file_alone,
};

/// Reads tokenizer.json, or vocab.json with merges.txt, and the files beside them. The files to
/// save give the same tokenizer by either rules.
BpeDefinition read_bpe_definition(const std::string& folder, TokenizerRules rules);
/// From the files that one of those saves.
BpeDefinition bpe_definition_from(TokenizerFiles files);

}  // namespace lockstep

// Byte-level BPE, in the stages of Hugging Face's `tokenizers`.
#pragma once

#include <map>

#include "data/tokenizers/added_tokens.hpp"
#include "data/tokenizers/pattern.hpp"
#include "data/tokenizers/word_model.hpp"

namespace lockstep {

/// Contents by name.
using TokenizerFiles = std::map<std::string, std::string>;
inline constexpr int64_t kMaxTokenizerFileBytes = 256 << 20;

void save_tokenizer_files(const TokenizerFiles& files, const std::string& folder);

struct NormalForm {
  bool composes = false;    // NFC and NFKC
  bool compatible = false;  // NFKC and NFKD
};

/// One stage of cutting text into words. It works on each piece of the stage before.
struct Splitter {
  std::optional<Pattern> pattern;  // none leaves the piece whole
  bool keeps_matches = true;
  bool keeps_rest = true;
  bool adds_leading_space = false;
};

struct BpeDefinition {
  AddedTokens raw_tokens;  // found before normalising
  std::vector<NormalForm> normal_forms;
  AddedTokens normalised_tokens;  // found after it
  std::vector<Splitter> splitters;
  WordModel words;

  std::vector<std::string> bytes_of_token;
  std::optional<Token> start_token;
  std::optional<Token> end_token;
  ChatTemplate chat_template;
  TokenizerFiles files;  // to save

  std::string normalised(std::string_view text) const;
};

/// Reads tokenizer.json and the files beside it.
BpeDefinition read_bpe_definition(const std::string& folder);

std::shared_ptr<Tokenizer> bpe_tokenizer(BpeDefinition definition);

}  // namespace lockstep

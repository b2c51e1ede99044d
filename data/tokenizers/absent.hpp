#pragma once

#include "data/tokenizers/bpe.hpp"
#include "lockstep/runtime/error.hpp"

namespace lockstep {

inline constexpr const char* kNoTokenizer =
    "the model has no tokenizer, so it takes token files (.bin) and no text. Put a tokenizer.json "
    "in its folder, or train with data.tokenizer.";

/// Refuses all text with `reason`, and saves `files` as they came.
class AbsentTokenizer : public Tokenizer {
 public:
  AbsentTokenizer(int64_t vocab_size, std::string reason, TokenizerFiles files = {})
      : vocab_size_(vocab_size), reason_(std::move(reason)), files_(std::move(files)) {}

  int64_t vocab_size() const override { return vocab_size_; }
  ChatTemplate chat_template() const override { throw InputError(reason_); }
  std::vector<Token> encode(std::string_view) const override { throw InputError(reason_); }
  std::string decode(std::span<const Token>) const override { throw InputError(reason_); }
  void save(const std::string& folder) const override { save_tokenizer_files(files_, folder); }

 private:
  int64_t vocab_size_;
  std::string reason_;
  TokenizerFiles files_;
};

}  // namespace lockstep

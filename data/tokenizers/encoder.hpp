#pragma once

#include "data/tokenizers/definition.hpp"

namespace lockstep {

struct ByteRange {
  size_t begin = 0;
  size_t end = 0;
};

struct EncodeOptions {
  bool starts_document = true;
  /// Gets the bytes of the text that each token stands for.
  std::vector<ByteRange>* ranges = nullptr;
};

/// A special token counts only where `allows_special` agrees to its bytes.
std::vector<Token> encode_bpe(const BpeDefinition& definition, std::string_view text,
                              const AddedTokens::Permission& allows_special,
                              const EncodeOptions& options = {});

}  // namespace lockstep

// vocabulary.json, in which the built-in tokenizers are stored.
#pragma once

#include "data/tokenizers/definition.hpp"

namespace lockstep {

struct VocabularyFile {
  static constexpr int kFormatVersion = 1;

  std::string type;        // "bytes" or "chars"
  std::string characters;  // of "chars", in the order of their tokens

  /// Also writes the same tokenizer as Hugging Face's files, for other programs.
  void write(const std::string& folder, const std::string& chat_template = "") const;
  /// Those files alone.
  TokenizerFiles hugging_face_files(const std::string& chat_template) const;
  static VocabularyFile read(const std::string& folder);
  static std::string path_in(const std::string& folder) { return folder + "/vocabulary.json"; }
};

}  // namespace lockstep

// vocabulary.json, in which the built-in tokenizers are stored.
#pragma once

#include <string>

namespace lockstep {

struct VocabularyFile {
  std::string type;        // "bytes" or "chars"
  std::string characters;  // of "chars", in the order of their tokens

  void write(const std::string& folder) const;
  static VocabularyFile read(const std::string& folder);
};

}  // namespace lockstep

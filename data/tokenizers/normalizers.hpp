// What tokenizers do to text before they cut it into words.
#pragma once

#include <functional>

#include "data/tokenizers/aligned_text.hpp"
#include "data/tokenizers/pattern.hpp"

namespace lockstep {

using Normalizer = std::function<AlignedText(const AlignedView&)>;

struct NormalForm {
  bool composes = false;    // NFC and NFKC
  bool compatible = false;  // NFKC and NFKD
};

Normalizer to_normal_form(NormalForm form);
Normalizer to_lowercase();
/// Empty text stays empty.
Normalizer prepending(std::string start);
Normalizer replacing(Pattern pattern, std::string replacement);
Normalizer stripping(bool at_start, bool at_end);

// The stages of BERT's.
/// Drops control characters, and turns all white space into spaces.
Normalizer without_controls();
Normalizer spacing_chinese_characters();
/// Drops non-spacing marks, so it belongs after NFD.
Normalizer without_accents();

}  // namespace lockstep

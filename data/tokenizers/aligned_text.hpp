// Text on its way through a tokenizer, which can remember where in the input each byte came from.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

struct AlignedView {
  std::string_view bytes;
  const uint32_t* sources = nullptr;  // one for each byte, or null if nobody asks

  /// `part` must lie within `bytes`.
  AlignedView narrowed(std::string_view part) const {
    return {part,
            sources != nullptr && !part.empty() ? sources + (part.data() - bytes.data()) : sources};
  }
  AlignedView slice(size_t begin, size_t end = SIZE_MAX) const {
    return narrowed(bytes.substr(begin, end - begin));
  }
};

class AlignedText {
 public:
  void append(const AlignedView& text) { append_for(text.bytes, text); }
  /// `bytes` stand for `original`, which must not be empty unless they are.
  void append_for(std::string_view bytes, const AlignedView& original) {
    bytes_ += bytes;
    for (size_t i = 0; original.sources != nullptr && i < bytes.size(); ++i) {
      sources_.push_back(original.sources[std::min(i, original.bytes.size() - 1)]);
    }
  }
  AlignedView view() const { return {bytes_, sources_.empty() ? nullptr : sources_.data()}; }

 private:
  std::string bytes_;
  std::vector<uint32_t> sources_;
};

}  // namespace lockstep

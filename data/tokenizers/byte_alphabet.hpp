#pragma once

#include <algorithm>
#include <vector>

#include "data/text/utf8.hpp"

namespace lockstep {

/// A vocabulary spells each byte as a visible character: itself, or one from U+0100 on.
class ByteAlphabet {
 public:
  ByteAlphabet() : byte_of_(256, -1) {
    for (int byte = 0; byte < 256; ++byte) {
      const bool is_visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      (is_visible ? byte_of_[byte] : byte_of_.emplace_back()) = byte;
    }
  }

  std::optional<std::string> bytes_of(std::string_view spelling) const {
    std::string bytes;
    while (!spelling.empty()) {
      const char32_t code = utf8::take(spelling).value_or(utf8::kReplacement);
      if (code >= byte_of_.size() || byte_of_[code] < 0) return std::nullopt;
      bytes += static_cast<char>(byte_of_[code]);
    }
    return bytes;
  }

  std::string spelling_of(int byte) const {
    std::string spelling;
    utf8::append(spelling, std::find(byte_of_.begin(), byte_of_.end(), byte) - byte_of_.begin());
    return spelling;
  }

 private:
  std::vector<int> byte_of_;
};

}  // namespace lockstep

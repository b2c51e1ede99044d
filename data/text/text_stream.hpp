#pragma once

#include <optional>

#include "data/text/byte_stream.hpp"

namespace lockstep {

/// The text of read_text(), in blocks of whole characters.
class TextStream {
 public:
  explicit TextStream(const std::string& path,
                      ByteStream::Compressed compressed = ByteStream::Compressed::unpacked)
      : path_(path), bytes_(path, compressed) {}

  /// Appends a block. False if nothing was left.
  bool read(std::string& into);

  const std::string& path() const { return path_; }
  int64_t bytes_read() const { return bytes_.bytes_read(); }

 private:
  std::string path_;
  ByteStream bytes_;
  std::string block_;  // between reads, the start of a character
  bool is_at_start_ = true;
  bool follows_return_ = false;
  int64_t line_ = 1;
};

/// A text, line by line.
class LineStream {
 public:
  /// A longer line is refused.
  LineStream(const std::string& path, size_t max_bytes) : text_(path), max_bytes_(max_bytes) {}

  /// Without its end. It is valid until the next call.
  std::optional<std::string_view> next();
  /// All that is left of the text that has been read, which is at least `bytes` if there are so
  /// many.
  std::string_view peek(size_t bytes);
  void skip(size_t bytes);

  /// "FILE:LINE" of what comes next.
  std::string place() const;
  int64_t bytes_read() const { return text_.bytes_read(); }

 private:
  TextStream text_;
  size_t max_bytes_;
  std::string buffer_;
  size_t done_ = 0;
  int64_t line_ = 1;
};

}  // namespace lockstep

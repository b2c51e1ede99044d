#pragma once

#include <cstdio>
#include <memory>
#include <string>

namespace lockstep {

/// The bytes of a file or a pipe, block by block. Every failure is an InputError that names it.
class ByteStream {
 public:
  enum class Compressed : uint8_t { kept, unpacked };  // gzip and zstd, known by their first bytes

  ByteStream(std::string path, Compressed compressed);
  ~ByteStream();

  /// Appends about 64 KiB, and less only at the end. False if nothing was left.
  bool read(std::string& into);
  /// Of the file itself.
  int64_t bytes_read() const { return bytes_read_; }

  class Unpacker;

 private:
  bool refill();

  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::string block_;
  std::string_view unused_;  // of the block
  int64_t bytes_read_ = 0;
  std::unique_ptr<Unpacker> unpacker_;
};

}  // namespace lockstep

#include "data/text/byte_stream.hpp"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <fcntl.h>
#include <poll.h>
#include <cerrno>
#include <cstring>

#include "runtime/fail.hpp"

namespace lockstep {

class ByteStream::Unpacker {
 public:
  virtual ~Unpacker() = default;
  /// Takes from `input`, and returns how much of `output` it filled. Damage goes into `problem`.
  virtual size_t unpack(std::string_view& input, char* output, size_t room) = 0;

  bool is_at_end = false;  // of a member; another may follow
  std::string problem;
};

namespace {

constexpr size_t kBlockBytes = 64 << 10;

class Gzip final : public ByteStream::Unpacker {
 public:
  Gzip() {
    constexpr int kWithHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kWithHeader) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }
  Gzip(const Gzip&) = delete;
  Gzip& operator=(const Gzip&) = delete;

  size_t unpack(std::string_view& input, char* output, size_t room) override {
    if (is_at_end) inflateReset(&stream_);
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = input.size();
    stream_.next_out = reinterpret_cast<Bytef*>(output);
    stream_.avail_out = room;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    is_at_end = status == Z_STREAM_END;
    if (status < 0 && status != Z_BUF_ERROR) problem = zError(status);
    input.remove_prefix(input.size() - stream_.avail_in);
    return room - stream_.avail_out;
  }

 private:
  z_stream stream_{};
};

class Zstd final : public ByteStream::Unpacker {
 public:
  size_t unpack(std::string_view& input, char* output, size_t room) override {
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output, room, 0};
    const size_t status = ZSTD_decompressStream(context_.get(), &to, &from);
    is_at_end = status == 0;
    if (ZSTD_isError(status) != 0) problem = ZSTD_getErrorName(status);
    input.remove_prefix(from.pos);
    return to.pos;
  }

 private:
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

[[noreturn]] void fail_to_read(const std::string& path) {
  fail<InputError>("cannot read {}: {}. Check the path.", path, std::strerror(errno));
}

/// A plain open of a named pipe would wait for ever for a writer.
std::FILE* open_to_read(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_to_read(path);
  constexpr int kMillisecondsForWriter = 2000;
  pollfd wanted{descriptor, POLLIN};
  const bool is_silent = poll(&wanted, 1, kMillisecondsForWriter) == 0;
  fcntl(descriptor, F_SETFL, 0);
  std::FILE* file = fdopen(descriptor, "rb");
  // Without a writer the end comes at once. One that is slow is waited for.
  if (file == nullptr || !is_silent || std::ungetc(std::fgetc(file), file) != EOF) return file;
  std::fclose(file);
  fail<InputError>("{} is a pipe to which nothing writes. Give a file.", path);
}

}  // namespace

ByteStream::ByteStream(std::string path, Compressed compressed)
    : path_(std::move(path)), file_(open_to_read(path_), std::fclose) {
  if (file_ == nullptr) fail_to_read(path_);
  refill();
  if (compressed == Compressed::kept) return;
  if (unused_.starts_with("\x1F\x8B")) unpacker_ = std::make_unique<Gzip>();
  // pzstd starts with a frame that is skipped.
  if (unused_.starts_with("\x28\xB5\x2F\xFD") || unused_.starts_with("\x50\x2A\x4D\x18")) {
    unpacker_ = std::make_unique<Zstd>();
  }
}

ByteStream::~ByteStream() = default;

bool ByteStream::refill() {
  block_.resize(kBlockBytes);
  unused_ = {block_.data(), std::fread(block_.data(), 1, block_.size(), file_.get())};
  if (std::ferror(file_.get()) != 0) fail_to_read(path_);
  bytes_read_ += std::ssize(unused_);
  return !unused_.empty();
}

bool ByteStream::read(std::string& into) {
  if (!unpacker_) {
    if (unused_.empty() && !refill()) return false;
    into += unused_;
    unused_ = {};
    return true;
  }
  const size_t start = into.size();
  into.resize(start + kBlockBytes);
  size_t filled = 0;
  while (filled < kBlockBytes) {
    const bool has_input = !unused_.empty() || refill();
    if (!has_input && unpacker_->is_at_end) break;
    const size_t more = unpacker_->unpack(unused_, &into[start + filled], kBlockBytes - filled);
    if (!has_input && more == 0 && !unpacker_->is_at_end) unpacker_->problem = "it ends too early";
    if (!unpacker_->problem.empty()) {
      fail<InputError>("cannot decompress {}: {}. Copy or download it again.", path_,
                       unpacker_->problem);
    }
    filled += more;
  }
  into.resize(start + filled);
  return filled > 0;
}

}  // namespace lockstep

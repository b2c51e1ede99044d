// Token files. docs/data.md describes the format.
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <optional>

#include "data/tokens/token_file.hpp"
#include "data/tokens/token_source.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little);

/// llm.c's 256 words. It reads the first three, and leaves the others zero.
struct Header {
  uint32_t magic = 0;
  uint32_t version = 0;
  uint32_t count = 0;  // the low half
  uint32_t mark = 0;
  uint32_t own_version = 0;
  uint32_t count_high = 0;
  uint64_t content_hash = 0;
  uint32_t vocab_size = 0;
  uint32_t spare[247] = {};
};
static_assert(sizeof(Header) == 1024);

struct Kind {
  uint32_t magic, version;
  int64_t token_bytes;
};
constexpr Kind kNarrow{20240520, 1, 2};
constexpr Kind kWide{20240801, 7, 4};
constexpr uint32_t kMark = 0x54534B4C;  // "LKST"
constexpr uint32_t kOwnVersion = 1;

constexpr int64_t kBlockTokens = 8192;
constexpr int64_t kWhollyCheckedBytes = 16 << 20;
constexpr int64_t kSampledBytes = 4 << 20;

constexpr int kMostOpenFiles = 128;
std::atomic<int> open_token_files = 0;

/// It reads with pread and does not map, so pages never count as resident, and a file that
/// shrinks gives an error instead of SIGBUS. The first files stay open, so that they may be
/// replaced meanwhile. Others are opened for each read, so that thousands of shards need no
/// descriptors.
class TokenFile : public TokenSequence::Source {
 public:
  TokenFile(std::string path, int64_t vocab_size, int64_t tokenizer_size)
      : path_(std::move(path)), vocab_size_(vocab_size) {
    File file = File::open(path_);
    version_ = file.version();
    bytes_ = version_.bytes;
    Header header;
    file.read(0, &header, std::min<int64_t>(sizeof header, bytes_));
    // All of llm.c's magic numbers are dates of 2024.
    if (header.magic / 10000 == 2024) {
      take_header(header);
      if (header.mark == kMark) check_tokenizer(header.vocab_size, tokenizer_size);
    } else {
      take_as_raw(header);
    }
    check_and_hash(file, header);
    if (++open_token_files <= kMostOpenFiles) file_ = std::move(file);
  }
  ~TokenFile() override { --open_token_files; }

  int64_t count() const { return count_; }

  void read(int64_t begin, std::span<Token> into) const override {
    if (file_) return read_from(*file_, begin, into);
    read_from(File::open(path_), begin, into);
  }

  uint64_t hash(int64_t begin, int64_t count) const override {
    const int64_t range[] = {begin, count};
    return XXH3_64bits_withSeed(range, sizeof range, hash_);
  }

 private:
  void take_header(const Header& header) {
    const Kind kind = header.magic == kWide.magic ? kWide : kNarrow;
    if (header.magic != kind.magic || header.version != kind.version) {
      fail<InputError>(
          "{} has llm.c's magic number {} and version {}. Token files have {} and {}, or {} and "
          "{}. Write it again with `lockstep tokenize`.",
          path_, header.magic, header.version, kNarrow.magic, kNarrow.version, kWide.magic,
          kWide.version);
    }
    const bool is_ours = header.mark == kMark;
    if (is_ours && header.own_version != kOwnVersion) {
      fail<InputError>("{} has the format version {}, and this Lockstep reads {}. Update it.",
                       path_, header.own_version, kOwnVersion);
    }
    offset_ = sizeof header;
    token_bytes_ = kind.token_bytes;
    count_ = (bytes_ - offset_) / token_bytes_;
    const uint64_t declared = (is_ours ? uint64_t{header.count_high} << 32 : 0) | header.count;
    if (bytes_ < offset_ || bytes_ % token_bytes_ != 0 ||
        declared != static_cast<uint64_t>(count_)) {
      fail<InputError>(
          "{} has {} bytes, but its header of 1024 promises {} tokens of {} bytes. It is cut off "
          "or damaged: copy it again.",
          path_, bytes_, declared, token_bytes_);
    }
  }

  void check_tokenizer(int64_t recorded, int64_t given) const {
    if (given > 0 ? recorded == given : recorded <= vocab_size_) return;
    fail<InputError>(
        "{} was written with a tokenizer of {} tokens, but the one here has {}. Give that "
        "tokenizer as data.tokenizer, or write the file again with this one.",
        path_, recorded, given > 0 ? given : vocab_size_);
  }

  void take_as_raw(const Header& start) {
    const std::string_view bytes(reinterpret_cast<const char*>(&start), sizeof start);
    if (bytes.starts_with("\x93NUMPY")) refuse_raw("is a NumPy file");
    if (bytes_ % 2 != 0) refuse_raw("has an odd number of bytes");
    const auto words = std::span(start.spare).first(64);
    const auto is_small = [](uint32_t word) { return word < (1 << 18); };
    if (bytes_ >= static_cast<int64_t>(sizeof start) &&
        std::all_of(words.begin(), words.end(), is_small) &&
        std::any_of(words.begin(), words.end(),
                    [](uint32_t word) { return (word & 0xFFFC) != 0; })) {
      refuse_raw("seems to hold integers of 32 or 64 bits");
    }
    count_ = bytes_ / 2;
  }

  [[noreturn]] void refuse_raw(const char* problem) const {
    fail<InputError>(
        "{} {}, and has no header of llm.c's. Write raw uint16, as NumPy's "
        "ids.astype('uint16').tofile() does, or use `lockstep tokenize`.",
        path_, problem);
  }

  void check_and_hash(const File& file, const Header& header) {
    hash_ = XXH3_64bits_withSeed(&header, sizeof header, bytes_);
    const int64_t blocks = (count_ + kBlockTokens - 1) / kBlockTokens;
    const int64_t taken =
        bytes_ <= kWhollyCheckedBytes ? blocks : kSampledBytes / (kBlockTokens * token_bytes_);
    std::vector<Token> block;
    for (int64_t i = 0; i < taken; ++i) {
      const int64_t begin = i * (blocks - 1) / std::max<int64_t>(taken - 1, 1) * kBlockTokens;
      block.resize(std::min(kBlockTokens, count_ - begin));
      read_from(file, begin, block);
      hash_ = XXH3_64bits_withSeed(block.data(), block.size() * sizeof(Token), hash_);
    }
  }

  void read_from(const File& file, int64_t begin, std::span<Token> into) const {
    const int64_t place = offset_ + begin * token_bytes_;
    file.require_unchanged(version_);
    if (token_bytes_ == 4) {
      file.read(place, into.data(), 4 * std::ssize(into));
    } else {
      std::vector<uint16_t> narrow(into.size());
      file.read(place, narrow.data(), 2 * std::ssize(into));
      std::copy(narrow.begin(), narrow.end(), into.begin());
    }
    file.require_unchanged(version_);
    const auto outside = std::find_if(
        into.begin(), into.end(), [&](Token token) { return token < 0 || token >= vocab_size_; });
    if (outside == into.end()) return;
    fail<InputError>(
        "{}: the token at position {} is {}, but the vocabulary has {} tokens. Give the tokenizer "
        "that wrote the file as data.tokenizer, or its size as model.vocab.",
        path_, begin + (outside - into.begin()), static_cast<uint32_t>(*outside), vocab_size_);
  }

  std::string path_;
  std::optional<File> file_;
  FileVersion version_;
  int64_t vocab_size_;
  int64_t bytes_ = 0;
  int64_t offset_ = 0;
  int64_t token_bytes_ = 2;
  int64_t count_ = 0;
  uint64_t hash_ = 0;
};

template <class Visit>
void for_each_block(const TokenSequence& tokens, const Visit& visit) {
  constexpr int64_t kTokens = 1 << 20;
  for (int64_t begin = 0; begin < tokens.size(); begin += kTokens) {
    visit(tokens.read(begin, std::min(kTokens, tokens.size() - begin)));
  }
}

}  // namespace

bool has_token_header(const std::string& path) {
  const File file = File::open(path);
  uint32_t magic = 0;
  file.read(0, &magic, std::min<int64_t>(sizeof magic, file.size()));
  return magic == kNarrow.magic || magic == kWide.magic;
}

TokenSequence TokenSequence::open(const std::string& path, int64_t vocab_size,
                                  int64_t tokenizer_size) {
  const auto file = std::make_shared<TokenFile>(path, vocab_size, tokenizer_size);
  TokenSequence tokens;
  tokens.add(file, 0, file->count());
  return tokens;
}

void TokenSequence::save(const std::string& path, int64_t vocab_size) const {
  const Kind kind = vocab_size <= 1 << 16 ? kNarrow : kWide;
  Header header{.magic = kind.magic,
                .version = kind.version,
                .count = static_cast<uint32_t>(size_),
                .mark = kMark,
                .own_version = kOwnVersion,
                .count_high = static_cast<uint32_t>(size_ >> 32),
                .vocab_size = static_cast<uint32_t>(vocab_size)};
  for_each_block(*this, [&](const std::vector<Token>& block) {
    const auto [least, most] = std::minmax_element(block.begin(), block.end());
    if (*least < 0 || *most >= vocab_size) {
      fail("save: tokens from {} to {} do not fit a vocabulary of {}", *least, *most, vocab_size);
    }
    header.content_hash =
        XXH3_64bits_withSeed(block.data(), block.size() * sizeof(Token), header.content_hash);
  });

  const std::string unfinished = fmt::format("{}.{}.part", path, getpid());
  try {
    const File file = File::create(unfinished);
    file.append(&header, sizeof header);
    for_each_block(*this, [&](const std::vector<Token>& block) {
      if (kind.token_bytes == 4) return file.append(block.data(), 4 * std::ssize(block));
      const std::vector<uint16_t> narrow(block.begin(), block.end());
      file.append(narrow.data(), 2 * std::ssize(narrow));
    });
    file.sync();
    rename_path(unfinished, path);
  } catch (const Error&) {
    unlink(unfinished.c_str());
    throw;
  }
}

}  // namespace lockstep

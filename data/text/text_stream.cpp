#include "data/text/text_stream.hpp"

#include <algorithm>
#include <utility>

#include "data/text/names.hpp"
#include "data/text/utf8.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

void refuse_other_formats(const std::string& path, std::string_view bytes) {
  struct Signature {
    std::string_view start, name;
  };
  constexpr Signature kEncodings[] = {{"\xFF\xFE\0\0"sv, "UTF-32"},
                                      {"\0\0\xFE\xFF"sv, "UTF-32"},
                                      {"\xFF\xFE", "UTF-16"},
                                      {"\xFE\xFF", "UTF-16"}};
  for (const auto& [start, name] : kEncodings) {
    if (!bytes.starts_with(start)) continue;
    fail<InputError>("{0} is {1}, not UTF-8. Convert it: iconv -f {1} -t UTF-8", path, name);
  }
  constexpr Signature kContainers[] = {{"\x1F\x8B", "gzip"},
                                       {"PK\x03\x04", "zip"},
                                       {"\x28\xB5\x2F\xFD", "zstd"},
                                       {"%PDF-", "PDF"},
                                       {"\xFD"
                                        "7zXZ",
                                        "xz"},
                                       {"BZh91AY&SY", "bzip2"},
                                       {"ARROW1", "Arrow"},
                                       {"\xFF\xFF\xFF\xFF", "Arrow"},
                                       {"PAR1\x15", "Parquet"}};
  for (const auto& [start, name] : kContainers) {
    if (!bytes.starts_with(start)) continue;
    if (std::string_view(name) == "Arrow")
      fail<InputError>("{} is an Arrow file. Save its rows as Parquet or JSON Lines.", path);
    if (const std::string file = plain_name(path);
        file.ends_with(".xlsx") || file.ends_with(".ods"))
      fail<InputError>("{} is a spreadsheet. Save it as CSV, in UTF-8.", path);
    fail<InputError>("{} is a {} file, not plain text. Extract its text first.", path, name);
  }
}

}  // namespace

bool TextStream::read(std::string& into) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr size_t kLongestCharacter = 4;
  const bool has_more = bytes_.read(block_);
  std::string_view rest = block_;
  if (rest.empty()) return false;
  if (std::exchange(is_at_start_, false)) {
    refuse_other_formats(path_, rest);
    while (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  }
  while (!rest.empty()) {
    const auto is_plain = [](unsigned char byte) { return byte > '\r' && byte < 0x80; };
    size_t length = std::ranges::find_if_not(rest, is_plain) - rest.begin();
    const auto byte = static_cast<unsigned char>(rest.front());
    if (byte == 0) {
      fail<InputError>("{}:{}: a zero byte: the file is binary or UTF-16. Save it as UTF-8 text.",
                       path_, line_);
    }
    if (std::string_view after = rest; length == 0 && utf8::take(after)) {
      length = rest.size() - after.size();
    }
    if (length == 0 && has_more && rest.size() < kLongestCharacter) break;
    if (length == 0) {
      fail<InputError>(
          "{}:{}: the byte 0x{:02X} is not UTF-8. If the file is Windows-1252 or Latin-1, convert "
          "it: iconv -f WINDOWS-1252 -t UTF-8",
          path_, line_, byte);
    }
    if (byte == '\r' || (byte == '\n' && !follows_return_)) {
      into += '\n';
      ++line_;
    } else if (byte != '\n') {
      into += rest.substr(0, length);
    }
    follows_return_ = byte == '\r';
    rest.remove_prefix(length);
  }
  block_.erase(0, block_.size() - rest.size());
  return true;
}

std::string_view LineStream::peek(size_t bytes) {
  if (buffer_.size() - done_ < bytes) buffer_.erase(0, std::exchange(done_, 0));
  while (buffer_.size() - done_ < bytes && text_.read(buffer_)) {
  }
  return std::string_view(buffer_).substr(done_);
}

void LineStream::skip(size_t bytes) {
  line_ += std::ranges::count(std::string_view(buffer_).substr(done_, bytes), '\n');
  done_ = std::min(done_ + bytes, buffer_.size());
}

std::optional<std::string_view> LineStream::next() {
  for (size_t searched = 0;;) {
    const std::string_view rest = peek(searched + 1);
    if (rest.empty()) return std::nullopt;
    const std::string_view line = rest.substr(0, rest.find('\n', searched));
    if (line.size() > max_bytes_) {
      fail<InputError>("{}: the row is over the limit of {} bytes.", place(), max_bytes_);
    }
    if (line.size() < rest.size() || rest.size() == searched) {
      skip(line.size() + 1);
      return line;
    }
    searched = rest.size();
  }
}

std::string LineStream::place() const { return fmt::format("{}:{}", text_.path(), line_); }

}  // namespace lockstep

#include "lockstep/data/text.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

#include "data/text/utf8.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

std::string read_bytes(const std::string& path, int64_t max_bytes) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  std::string bytes;
  std::string chunk(1 << 16, '\0');
  while (file != nullptr) {
    const size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()) != 0) break;
    if (count == 0) return bytes;
    bytes.append(chunk, 0, count);
    if (std::ssize(bytes) > max_bytes) {
      fail<InputError>("{} is larger than the limit of {} bytes. Check that it is the right file.",
                       path, max_bytes);
    }
  }
  fail<InputError>("cannot read {}: {}. Check the path.", path, std::strerror(errno));
}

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
                                       {"PAR1\x15", "Parquet"}};
  for (const auto& [start, name] : kContainers) {
    if (!bytes.starts_with(start)) continue;
    fail<InputError>("{} is a {} file, not plain text. Extract its text first.", path, name);
  }
}

void check_utf8(const std::string& path, std::string_view text) {
  int64_t line = 1;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text.front());
    line += byte == '\n' ? 1 : 0;
    if (byte == 0) {
      fail<InputError>("{}:{}: a zero byte: the file is binary or UTF-16. Save it as UTF-8 text.",
                       path, line);
    }
    if (utf8::take(text)) continue;
    fail<InputError>(
        "{}:{}: the byte 0x{:02X} is not UTF-8. If the file is Windows-1252 or Latin-1, convert "
        "it: iconv -f WINDOWS-1252 -t UTF-8",
        path, line, byte);
  }
}

void normalise_line_endings(std::string& text) {
  size_t kept = 0;
  bool after_return = false;
  for (const char byte : text) {
    if (!after_return || byte != '\n') text[kept++] = byte == '\r' ? '\n' : byte;
    after_return = byte == '\r';
  }
  text.resize(kept);
}

std::vector<std::string> files_below(const std::string& folder) {
  std::vector<std::string> files;
  try {
    fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink);
    for (; entry != fs::recursive_directory_iterator(); ++entry) {
      if (entry->path().filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if (!entry->is_directory()) {
        files.push_back(entry->path());
      }
    }
  } catch (const fs::filesystem_error& error) {
    fail<InputError>("cannot list the folder {}: {}", folder, error.what());
  }
  if (files.empty()) fail<InputError>("the folder {} holds no files. Check the path.", folder);
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace

std::string read_text(const std::string& path, int64_t max_bytes) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string text = read_bytes(path, max_bytes);
  refuse_other_formats(path, text);
  std::string_view rest = text;
  while (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  text.erase(0, text.size() - rest.size());
  normalise_line_endings(text);
  check_utf8(path, text);
  return text;
}

std::vector<std::string> list_files(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code reported_by_the_reader;
    const bool is_folder = fs::is_directory(path, reported_by_the_reader);
    const std::vector<std::string> more = is_folder ? files_below(path) : std::vector{path};
    files.insert(files.end(), more.begin(), more.end());
  }
  return files;
}

}  // namespace lockstep

#include "data/rows/row_reader.hpp"

#include <filesystem>

#include "data/text/names.hpp"

namespace lockstep {
namespace {

/// Written only while the library is loaded.
std::map<std::string, RowFormat>& row_formats() {
  static std::map<std::string, RowFormat> by_ending;
  return by_ending;
}

}  // namespace

RegisterRowFormat::RegisterRowFormat(const RowFormat& format) {
  for (const std::string& ending : format.endings) row_formats()[ending] = format;
}

std::string ending_of(const std::string& path) {
  const std::filesystem::path name = plain_name(path);
  const bool is_compressed = is_among(name.extension().string(), {".gz", ".gzip", ".zst", ".zstd"});
  return (is_compressed ? name.stem() : name).extension();
}

const RowFormat* row_format_of(const std::string& path) {
  const auto found = row_formats().find(ending_of(path));
  return found != row_formats().end() ? &found->second : nullptr;
}

}  // namespace lockstep

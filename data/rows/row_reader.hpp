// File formats that hold rows. Each has a file in this room, and gives its rows as JSON.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

inline constexpr size_t kMaxRowBytes = 16 << 20;

/// The user's names of columns, by the usual ones.
using ColumnNames = std::map<std::string, std::string>;

struct RawRow {
  std::string json;   // not checked yet
  std::string place;  // such as "FILE:LINE"
};

/// Every failure is an InputError that names the file.
class RowReader {
 public:
  virtual ~RowReader() = default;
  virtual std::optional<RawRow> next() = 0;
  /// About how much of the file has been read.
  virtual int64_t bytes_read() const = 0;

  std::string notes;  // whole lines, complete after the last row
};

struct RowFormat {
  std::vector<std::string> endings;
  std::unique_ptr<RowReader> (*open)(const std::string& path, const ColumnNames& columns);
  /// Data version 1 took such a file for text.
  bool was_text = false;
};

/// Define one at namespace scope.
struct RegisterRowFormat {
  explicit RegisterRowFormat(const RowFormat& format);
};

/// Such as ".csv", in small letters, and not counting that of a compression.
std::string ending_of(const std::string& path);
/// Null if the name is not that of rows.
const RowFormat* row_format_of(const std::string& path);

}  // namespace lockstep

// Reading text as people save it. Every failure is an InputError that names the file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

/// A UTF-8 file without its byte order mark, and with "\n" for every line ending. Other encodings,
/// binary files and files larger than `max_bytes` are refused.
std::string read_text(const std::string& path, int64_t max_bytes = INT64_MAX);

/// The files in the order given. A folder stands for the files below it, sorted by path, apart from
/// the files and folders whose names start with a dot.
std::vector<std::string> list_files(const std::vector<std::string>& paths);

}  // namespace lockstep

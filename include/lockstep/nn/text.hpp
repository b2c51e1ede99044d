// Reading text as people save it. Every failure is an InputError that names the file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/nn/tokenizer.hpp"

namespace lockstep {

/// A UTF-8 file without its byte order mark, and with "\n" for every line ending. Other encodings,
/// binary files and files larger than `max_bytes` are refused.
std::string read_text(const std::string& path, int64_t max_bytes = INT64_MAX);

/// One document for each file, in the order given. A folder stands for the files below it, sorted
/// by path, apart from the files and folders whose names start with a dot.
std::vector<std::string> read_documents(const std::vector<std::string>& paths);

/// The documents' tokens in a row, with the end token, if there is one, between two documents.
std::vector<Token> encode_documents(const Tokenizer& tokenizer,
                                    const std::vector<std::string>& documents);

}  // namespace lockstep

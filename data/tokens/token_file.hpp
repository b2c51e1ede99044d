#pragma once

#include <string>

namespace lockstep {

/// Whether the file starts with the header of llm.c's token files, as Lockstep's do.
bool has_token_header(const std::string& path);

}  // namespace lockstep

#pragma once

#include <fmt/core.h>

#include <cstdio>

namespace lockstep {

/// Writes to standard error. Unlike fmt::print it does not throw if that fails, since a lost
/// message must not stop the work.
template <class... Args>
void print_message(fmt::format_string<const Args&...> format, const Args&... args) {
  const std::string text = fmt::vformat(format, fmt::make_format_args(args...));
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace lockstep

#include "runtime/fail.hpp"

#include <fmt/format.h>

// fmt/core.h only declares this, and FormatWithToString calls it. The heavy header is read here
// alone.
template fmt::appender fmt::formatter<fmt::string_view>::format(const fmt::string_view&,
                                                                fmt::format_context&) const;

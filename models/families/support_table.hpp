#pragma once

#include <string>

namespace lockstep {

/// The families as a Markdown table, for the manual.
std::string support_table();

}  // namespace lockstep

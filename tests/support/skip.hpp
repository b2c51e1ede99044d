// Tests that cannot run here say so: CTest then shows their file as skipped, never as passed.
#pragma once

#include <string>

namespace lockstep::testing {

inline constexpr int kSkippedStatus = 77;

/// Ends the whole test program.
[[noreturn]] void skip_all(const std::string& reason);

/// Notes that the running case is skipped. The file's other cases still run.
void note_skip(const std::string& reason);

/// Lists the skipped cases on standard error, and returns whether there were any.
bool report_skips();

}  // namespace lockstep::testing

#define SKIP_UNLESS(condition, reason) \
  if (!(condition)) return lockstep::testing::note_skip(reason)

#include "tests/support/skip.hpp"

#include <cstdlib>
#include <vector>

#include "runtime/fail.hpp"
#include "tests/support/catch.hpp"

namespace lockstep::testing {
namespace {

std::vector<std::string> skipped_cases;

}  // namespace

void skip_all(const std::string& reason) {
  fmt::print(stderr, "skipped: {}\n", reason);
  std::_Exit(kSkippedStatus);
}

void note_skip(const std::string& reason) {
  skipped_cases.push_back(
      fmt::format("\"{}\": {}", Catch::getResultCapture().getCurrentTestName(), reason));
}

bool report_skips() {
  for (const std::string& line : skipped_cases) fmt::print(stderr, "skipped {}\n", line);
  if (!skipped_cases.empty())
    fmt::print(stderr, "{} of its cases did not run, and the others passed\n",
               skipped_cases.size());
  return !skipped_cases.empty();
}

}  // namespace lockstep::testing

#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include "tests/support/devices.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/skip.hpp"

int main(int argc, char** argv) {
  lockstep::testing::choose_test_device();
  const lockstep::testing::ScratchDir cache;
  setenv("LOCKSTEP_CACHE", cache.path().c_str(), 1);
  Catch::Session session;
  session.configData().filenamesAsTags = true;
#ifdef CATCH_CONFIG_RUNNER  // version 2 would pass when a filter matches nothing
  session.configData().warnings = Catch::WarnAbout::NoTests;
#endif
  if (session.run(argc, argv) != 0) return 1;
  return lockstep::testing::report_skips() ? lockstep::testing::kSkippedStatus : 0;
}

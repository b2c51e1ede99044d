#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include "tests/support/devices.hpp"

int main(int argc, char** argv) {
  lockstep::testing::choose_test_device();
  return Catch::Session().run(argc, argv) == 0 ? 0 : 1;
}

#include <dlfcn.h>

#include <filesystem>
#include <fstream>

#include "lockstep/autograd/tensor.hpp"
#include "runtime/fail.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing::coverage_test {
namespace {

/// The structs in the headers below kernels/ that have a kName.
std::vector<std::string> kernel_structs() {
  std::vector<std::string> names;
  for (const auto& file : std::filesystem::recursive_directory_iterator(source_dir() / "kernels")) {
    if (file.path().extension() != ".hpp") continue;
    std::ifstream text(file.path());
    std::string name;
    for (std::string line; std::getline(text, line);) {
      constexpr std::string_view kOpening = "struct ";
      if (line.starts_with(kOpening)) {
        name = line.substr(kOpening.size(), line.find(' ', kOpening.size()) - kOpening.size());
      }
      if (line.find(" kName = ") != std::string::npos) names.push_back(name);
    }
  }
  return names;
}

// No list of the kernels exists, so each one's table is found by its symbol.
TEST_CASE("every kernel has an implementation on both devices") {
  enable_cuda();
  zeros({1}, DType::float32, Device::cuda);  // loads the module
  const std::vector<std::string> names = kernel_structs();
  REQUIRE(names.size() > 30);
  for (const std::string& name : names) {
    INFO("kernels::" << name);
    const std::string symbol =
        fmt::format("_ZN8lockstep7kernels15implementationsINS0_{}{}EEE", name.size(), name);
    const auto* table = static_cast<void**>(dlsym(RTLD_DEFAULT, symbol.c_str()));
    REQUIRE(table != nullptr);
    CHECK(table[static_cast<int>(Device::cpu)] != nullptr);
    CHECK(table[static_cast<int>(Device::cuda)] != nullptr);
  }
}

}  // namespace
}  // namespace lockstep::testing::coverage_test

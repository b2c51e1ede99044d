#include "tests/support/paths.hpp"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "tests/support/skip.hpp"

namespace lockstep::testing {

namespace fs = std::filesystem;

namespace {

// scripts/gpu-check runs the tests far from where they were built.
fs::path unless_moved(const char* folder) {
  const char* root = std::getenv("LOCKSTEP_TEST_ROOT");
  return root != nullptr ? root : folder;
}

}  // namespace

fs::path source_dir() { return unless_moved(SOURCE_DIR); }
fs::path binary_dir() { return unless_moved(BINARY_DIR); }

bool is_sanitized() { return !std::string_view(SANITIZERS).empty(); }

fs::path outside_data(const std::string& name) {
  const char* folder = std::getenv("LOCKSTEP_TEST_DATA");
  if (folder != nullptr) return fs::path(folder) / name;
  skip_all("set LOCKSTEP_TEST_DATA to a folder that holds " + name);
}

ScratchDir::ScratchDir() {
  std::string pattern = fs::temp_directory_path() / "lockstep-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

ScratchDir::~ScratchDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path ScratchDir::write(const std::string& name, const std::string& content) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

std::string read_whole_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

}  // namespace lockstep::testing
